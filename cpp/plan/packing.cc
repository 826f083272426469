#include "plan/packing.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "base/bytes.h"
#include "base/random.h"
#include "plan/best_fit.h"

namespace fastrec {
namespace {

constexpr uint64_t kRecordsAtOnce = 4096;
constexpr uint64_t kSplitGroupRecords = 32;  // Divides kRecordsAtOnce. No row depends on it.

// Frozen. A group of whole records ends with the one that brings it to either. Its last row is half
// empty on average, which is 0.2% of it.
constexpr uint64_t kGroupRows = 256, kMostGroupRecords = 1 << 22;

void Add(RowRecords& rows, uint64_t number, uint32_t length, uint64_t from, uint64_t count) {
  rows.numbers.push_back(number);
  rows.segments.push_back({length, static_cast<uint32_t>(from), static_cast<uint32_t>(count)});
}

}  // namespace

Packing::Packing(std::shared_ptr<const EpochOrder> order, std::span<const uint32_t> lengths,
                 uint32_t row_length)
    : Layout(std::move(order)), lengths_(lengths), row_length_(row_length) {
  if (lengths.size() != order_->size() || row_length == 0 || row_length > kLongestRow) {
    throw std::invalid_argument("packing needs a length for each record, and one for the rows");
  }
}

void Packing::Records::Load(const Packing& packing, Range positions) {
  walker.Fill(positions, numbers);
  lengths.resize(numbers.size());
  for (size_t i = 0; i < numbers.size(); ++i) lengths[i] = packing.lengths_[numbers[i]];
}

RowRecords Packing::Take(std::span<const uint64_t> rows) const {
  RowRecords taken;
  // An eighth over the average, so that the vectors seldom have to move.
  const uint64_t expected = (order_->size() / std::max<uint64_t>(rows_, 1) + 2) * rows.size();
  taken.numbers.reserve(expected + expected / 8);
  taken.segments.reserve(expected + expected / 8);
  taken.ends.reserve(rows.size());
  TakeFilled({rows.begin(), std::lower_bound(rows.begin(), rows.end(), rows_)}, taken);
  for (Records last{EpochOrder::Walker(*order_)}; taken.ends.size() < rows.size();) {
    last.Load(*this, {order_->size() - 1, order_->size()});
    Add(taken, last.numbers[0], last.lengths[0], kPadding, 0);
    taken.ends.push_back(taken.numbers.size());
  }
  return taken;
}

Range Packing::Reach(uint64_t row) const {
  if (row >= rows_) return {order_->size() - 1, order_->size()};
  const Range groups = GroupsOf(row);
  return {positions_[groups.begin], positions_[groups.end]};
}

// Split

SplitPacking::SplitPacking(std::shared_ptr<const EpochOrder> order,
                           std::span<const uint32_t> lengths, uint32_t row_length)
    : Packing(std::move(order), lengths, row_length) {
  Records records{EpochOrder::Walker(*order_)};
  for (uint64_t first = 0; first < lengths.size(); first += kRecordsAtOnce) {
    records.Load(*this, {first, std::min<uint64_t>(first + kRecordsAtOnce, lengths.size())});
    for (std::span left = std::span(records.lengths); !left.empty();) {
      const auto group = left.first(std::min<size_t>(kSplitGroupRecords, left.size()));
      items_.push_back(std::accumulate(group.begin(), group.end(), items_.back()));
      positions_.push_back(positions_.back() + group.size());
      left = left.subspan(group.size());
    }
  }
  rows_ = (items_.back() + row_length - 1) / row_length;
}

// A record of length 0 between two rows belongs to the second. The last row has all that are left.
Range SplitPacking::GroupsOf(uint64_t row) const {
  const uint64_t begin = row * row_length_;
  return {begin == 0 ? 0 : PartAt(items_, begin - 1),
          row + 1 == rows_ ? items_.size() - 1 : PartAt(items_, begin + row_length_ - 1) + 1};
}

void SplitPacking::TakeFilled(std::span<const uint64_t> rows, RowRecords& taken) const {
  Records records{EpochOrder::Walker(*order_)};
  size_t group = 0, next = 0;  // The record to go on with,
  uint64_t item = 0;           // and its first item.
  auto load = [&](size_t wanted) {
    records.Load(*this, {positions_[wanted], positions_[wanted + 1]});
    group = wanted, next = 0, item = items_[wanted];
  };
  uint64_t following = kUnbounded;
  for (const uint64_t row : rows) {
    if (row != following) load(GroupsOf(row).begin);
    following = row + 1;
    const uint64_t begin = row * row_length_;
    const uint64_t end = following == rows_ ? kUnbounded : begin + row_length_;
    while (item < end) {
      if (next == records.numbers.size()) {
        if (group + 2 == positions_.size()) break;
        load(group + 1);
      }
      const uint32_t length = records.lengths[next];
      const uint64_t from = std::max(item, begin), until = std::min(item + length, end);
      if (until > from || item >= begin) {
        Add(taken, records.numbers[next], length, from - item, until - from);
      }
      if (item + length > end) break;
      item += length, ++next;
    }
    taken.ends.push_back(taken.numbers.size());
  }
}

// Whole

WholePacking::WholePacking(std::shared_ptr<const EpochOrder> order,
                           std::span<const uint32_t> lengths, uint32_t row_length,
                           std::vector<Lengths> outputs)
    : Packing(std::move(order), lengths, row_length), outputs_(std::move(outputs)) {
  Records records{EpochOrder::Walker(*order_)}, group = records;
  BestFit fit(row_length);
  std::vector<uint32_t> rows;
  uint64_t items = 0;
  auto close_group = [&] {
    first_rows_.push_back(rows_ += Pack(group, fit, rows));
    positions_.push_back(positions_.back() + group.lengths.size());
    group.numbers.clear(), group.lengths.clear(), items = 0;
  };
  for (uint64_t first = 0; first < lengths.size(); first += kRecordsAtOnce) {
    records.Load(*this, {first, std::min<uint64_t>(first + kRecordsAtOnce, lengths.size())});
    for (size_t at = 0; at < records.lengths.size(); ++at) {
      const uint32_t length = records.lengths[at];
      if (length > row_length) throw std::invalid_argument("a record is longer than a row");
      // A record of length 0 begins no group, which could be left with nothing else.
      const bool full =
          items >= kGroupRows * row_length || group.lengths.size() >= kMostGroupRecords;
      if (full && length != 0 && items != 0) close_group();
      group.numbers.push_back(records.numbers[at]);
      group.lengths.push_back(length);
      uint64_t filled = length;  // Its largest share of a row, in items of the longest.
      for (const Lengths& output : outputs_) {
        filled = std::max(
            filled, uint64_t{output.of_records[records.numbers[at]]} * row_length / output.of_row);
      }
      items += filled;
    }
  }
  if (items != 0) close_group();
}

uint32_t WholePacking::Pack(const Records& group, BestFit& fit, std::vector<uint32_t>& rows) const {
  if (!outputs_.empty()) return FirstFit(outputs_, group.numbers, rows);
  const uint32_t count = fit.Pack(group.lengths);
  rows = fit.rows();
  return count;
}

Range WholePacking::GroupsOf(uint64_t row) const {
  const size_t group = PartAt(first_rows_, row);
  return {group, group + 1};
}

void WholePacking::TakeFilled(std::span<const uint64_t> rows, RowRecords& taken) const {
  Records records{EpochOrder::Walker(*order_)};
  BestFit fit(row_length_);
  std::vector<uint32_t> made_in, turns, ends,
      members;  // The last has the group's records, row by row.
  for (auto row = rows.begin(); row != rows.end();) {
    const size_t group = GroupsOf(*row).begin;
    records.Load(*this, {positions_[group], positions_[group + 1]});
    turns.resize(Pack(records, fit, made_in));
    std::iota(turns.begin(), turns.end(), 0u);
    // Best fit makes the rows of the longest records first.
    if (const auto key = order_->KeyFor(group)) Random(*key).Shuffle(turns);

    ends.assign(turns.size(), 0);
    for (const uint32_t made : made_in) ++ends[made];
    std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0u);
    members.resize(records.numbers.size());
    for (uint32_t i = 0; i < members.size(); ++i) members[ends[made_in[i]]++] = i;

    for (; row != rows.end() && *row < first_rows_[group + 1]; ++row) {
      const uint32_t made = turns[*row - first_rows_[group]];
      for (uint32_t at = made == 0 ? 0 : ends[made - 1]; at < ends[made]; ++at) {
        const uint32_t length = records.lengths[members[at]];
        Add(taken, records.numbers[members[at]], length, 0, length);
      }
      taken.ends.push_back(taken.numbers.size());
    }
  }
}

}  // namespace fastrec
