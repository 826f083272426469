#include "plan/plan.h"

#include <algorithm>

namespace fastrec {
namespace {

// The record among those of all files, for each number.
std::vector<uint64_t> RecordsOf(const Plan::Part& part, std::vector<uint64_t> numbers) {
  if (!part.record_numbers.empty()) {
    for (uint64_t& number : numbers) number = part.record_numbers[number];
  } else if (!part.wide_record_numbers.empty()) {
    for (uint64_t& number : numbers) number = part.wide_record_numbers[number];
  }
  for (uint64_t& number : numbers) number += part.origin.first_record;
  return numbers;
}

bool ShowsNumbers(const Plan& plan) {
  return std::ranges::any_of(*plan.decodings, [](const Plan::Decoding& decoding) {
    return std::ranges::count(decoding.schema->columns, Encoding::kNumber, &Column::encoding) != 0;
  });
}

}  // namespace

// Takes each row from the front of its source's rows.
class Plan::Builder {
 public:
  Builder(Plan& plan, std::span<const Part> parts) : plan_(plan), parts_(parts) {
    size_t entries = 0;
    for (uint32_t number = 0; number < parts.size(); ++number) {
      const Part& part = parts[number];
      RowRecords rows = part.layout.Take(part.rows);
      entries += rows.numbers.size();
      has_places_ |= !rows.places.empty();
      records_.push_back(
          RecordsOf(part, needs_numbers_ ? std::vector(rows.numbers) : std::move(rows.numbers)));
      rows_.push_back(std::move(rows));
      if (part.origin.source >= fronts_.size()) fronts_.resize(part.origin.source + 1, {number});
    }
    if (!IsPlain()) {
      plan.numbers.reserve(needs_numbers_ ? entries : 0);
      plan.records.reserve(entries);
    }
    if (plan.row_length) {
      plan.lengths.reserve(entries);
      plan.segments.reserve(entries);
    }
  }

  void Build(std::span<const uint32_t> sources) {
    if (IsPlain()) {
      plan_.numbers = std::move(rows_[0].numbers);
      plan_.records = std::move(records_[0]);
      plan_.places = std::move(rows_[0].places);
      plan_.step_entries = plan_.step_rows;
      return;
    }
    if (!plan_.row_length && !plan_.has_ranges && !has_places_) return Interleave(sources);
    for (size_t step = 0; step + 1 < plan_.step_rows.size(); ++step) {
      plan_.step_entries.push_back(plan_.records.size());
      for (uint64_t row = plan_.step_rows[step]; row < plan_.step_rows[step + 1]; ++row) {
        Front& front = FrontFor(sources, row);
        plan_.row_length ? AddSegments(front) : AddEntry(front, front.row);
        ++front.row;
      }
    }
    plan_.step_entries.push_back(plan_.records.size());
    plan_.row_segments.push_back(plan_.segments.size());
  }

 private:
  struct Front {
    uint32_t part = 0;
    size_t row = 0;
    uint64_t last_entry = kUnbounded;
  };

  bool IsPlain() const { return parts_.size() == 1 && !plan_.row_length && !plan_.has_ranges; }

  Front& FrontFor(std::span<const uint32_t> sources, uint64_t row) {
    Front& front = fronts_.at(sources.empty() ? 0 : sources[row]);
    while (front.row == parts_[front.part].rows.size()) front = {front.part + 1};
    return front;
  }

  // Where each row is one entry, and needs no floor.
  void Interleave(std::span<const uint32_t> sources) {
    const uint64_t rows = plan_.step_rows.back();
    plan_.step_entries = plan_.step_rows;
    plan_.numbers.resize(needs_numbers_ ? rows : 0);
    plan_.records.resize(rows);
    plan_.entry_origins.resize(rows);
    for (uint64_t row = 0; row < rows; ++row) {
      Front& front = FrontFor(sources, row);
      if (needs_numbers_) plan_.numbers[row] = rows_[front.part].numbers[front.row];
      plan_.records[row] = records_[front.part][front.row++];
      plan_.entry_origins[row] = front.part;
    }
  }

  void AddEntry(Front& front, size_t at) {
    const Part& part = parts_[front.part];
    front.last_entry = plan_.records.size();
    if (needs_numbers_) plan_.numbers.push_back(rows_[front.part].numbers[at]);
    if (has_places_) plan_.places.push_back(rows_[front.part].places.at(at));
    plan_.records.push_back(records_[front.part][at]);
    if (parts_.size() > 1) plan_.entry_origins.push_back(front.part);
    if (plan_.has_ranges) {
      plan_.floors.push_back(part.origin.range ? part.layout.Reach(part.rows[front.row]).begin : 0);
    }
  }

  // A record that goes on from its source's row before is read once for both, if they share a step.
  void AddSegments(Front& front) {
    const RowRecords& rows = rows_[front.part];
    const uint64_t first_entry = plan_.step_entries.back();
    plan_.row_segments.push_back(plan_.segments.size());
    for (size_t at = front.row ? rows.ends[front.row - 1] : 0; at < rows.ends[front.row]; ++at) {
      const Segment segment = rows.segments[at];
      const bool at_hand = segment.from != 0 && front.last_entry != kUnbounded &&
                           front.last_entry >= first_entry &&
                           plan_.numbers[front.last_entry] == rows.numbers[at];
      if (!at_hand) {
        AddEntry(front, at);
        plan_.lengths.push_back(segment.length);
        plan_.continued.push_back(segment.from != 0);
      }
      const auto entry = static_cast<uint32_t>(front.last_entry - first_entry);
      plan_.segments.push_back({entry, segment.from, segment.count});
    }
  }

  Plan& plan_;
  const std::span<const Part> parts_;
  const bool needs_numbers_ = plan_.row_length || plan_.has_ranges || ShowsNumbers(plan_);
  bool has_places_ = false;
  std::vector<RowRecords> rows_;                // Of each part,
  std::vector<std::vector<uint64_t>> records_;  // with the record for each of their numbers.
  std::vector<Front> fronts_;                   // Of each source.
};

Plan::Plan(std::vector<Decoding> all_decodings, std::span<const Part> parts,
           std::span<const uint32_t> sources, std::vector<uint64_t> first_rows, uint32_t length)
    : decodings(std::make_shared<std::vector<Decoding>>(std::move(all_decodings))),
      row_length(length),
      step_rows(std::move(first_rows)) {
  for (const Part& part : parts) {
    origins.push_back(part.origin);
    has_ranges |= part.origin.range != nullptr;
    has_buffers |= part.origin.buffer != nullptr;
  }
  Builder(*this, parts).Build(sources);
}

void Plan::Prime() const {
  constexpr size_t kEntries = 4096;  // Enough to meet every lane.
  for (size_t entry = 0; has_buffers && entry < std::min(kEntries, records.size()); ++entry) {
    const Origin& origin = OriginOf(entry);
    if (origin.buffer) origin.buffer->Prime(records[entry] - origin.first_record);
  }
}

void Plan::Renumber(uint32_t source, std::span<const uint64_t> known_as) {
  if (shown_numbers.empty()) shown_numbers = numbers;
  for (uint64_t entry = 0; entry < numbers.size(); ++entry) {
    if (OriginOf(entry).source == source) shown_numbers[entry] = known_as[numbers[entry]];
  }
}

}  // namespace fastrec
