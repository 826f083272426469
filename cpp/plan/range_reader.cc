#include "plan/range_reader.h"

#include <algorithm>

namespace fastrec {
namespace {

// Moves the records out of buffers that are mostly empty, as those of small files are.
void Compact(Run& run, uint64_t bytes, Pool& pool) {
  Buffer tight(pool, bytes);
  uint8_t* to = tight.data();
  for (Record& record : run.records) {
    Copy(to, record.payload());
    record.data = std::exchange(to, to + record.size);
  }
  run.window = std::move(tight);
  run.extra = Arena();
}

}  // namespace

RangeReader::RangeReader(std::vector<std::shared_ptr<Source>> sources, std::vector<Extent> extents,
                         uint64_t budget_bytes)
    : lanes_(sources.size()), extents_(std::move(extents)), budget_bytes_(budget_bytes) {
  for (size_t i = 0; i < sources.size(); ++i) lanes_[i].source = std::move(sources[i]);
  std::ranges::sort(extents_, {}, &Extent::first_number);
  for (const Extent& extent : extents_) lanes_.at(extent.lane).extents.push_back(extent);
}

Record RangeReader::Fetch(uint64_t number, Location where, uint64_t floor, Pool& pool, Run& run) {
  Record record = Lend(number, where, floor, pool);
  record.data = run.extra.Keep(pool, record.payload()).data;
  NoteUse(kFramingBytes + record.size, floor, pool);
  return record;
}

const Record& RangeReader::Lend(uint64_t number, Location where, uint64_t floor, Pool& pool) {
  if (floor >= first_expiry_) DropExpired(floor);
  const auto after = std::ranges::upper_bound(extents_, number, {}, &Extent::first_number);
  if (after == extents_.begin()) throw CountError{};
  Lane& lane = lanes_[after[-1].lane];

  const Record* found;
  while (!(found = Find(lane, where))) {
    if (lane.error) std::rethrow_exception(lane.error);
    if (lane.ended) throw CountError{};
    Wind(lane, floor, pool);
  }
  const bool is_indexed = where.offset != 0;
  if (is_indexed && found->offset != where.offset)
    throw Damaged{where, {DamageCause::kWrongIndex, 0, 0}};
  lender_ = &lane;
  return *found;
}

void RangeReader::NoteUse(uint64_t bytes, uint64_t floor, Pool& pool) {
  Lane& lane = *lender_;
  if (held_bytes_ >= budget_bytes_ || lane.ended) return;
  lane.credit += static_cast<int64_t>(bytes);
  while (lane.credit > 0 && !lane.ended) {
    lane.credit -= static_cast<int64_t>(Wind(lane, floor, pool));
  }
}

const Record* RangeReader::Find(const Lane& lane, Location where) {
  const auto held = lane.held.lower_bound({where.file, where.record});
  if (held == lane.held.end() || held->first.first != where.file) return nullptr;
  const std::vector<Record>& records = held->second.run.records;
  const uint64_t first = held->first.second + 1 - records.size();
  return where.record < first ? nullptr : &records[where.record - first];
}

// Reads one run, which has consecutive records of one file, and returns its bytes.
uint64_t RangeReader::Wind(Lane& lane, uint64_t floor, Pool& pool) {
  Held held;
  Run& run = held.run;
  lane.ended = !lane.source->Next(run) || run.ends || run.error;
  lane.error = run.error;
  if (run.records.empty()) return 0;

  const Key first{uint64_t{run.records.front().file}, run.records.front().number};
  const Key last{first.first, run.records.back().number};
  auto extent = std::ranges::lower_bound(
      lane.extents, first, {}, [](const Extent& each) { return Key{each.file, each.last_record}; });
  for (; extent != lane.extents.end() && Key{extent->file, extent->first_record} <= last;
       ++extent) {
    held.expiry = std::max(held.expiry, extent->expiry);
  }
  uint64_t bytes = 0;
  for (const Record& record : run.records) bytes += kFramingBytes + record.size;
  if (held.expiry <= floor) return bytes;

  if (run.capacity() > 2 * bytes) Compact(run, bytes, pool);
  held_bytes_ += held.bytes = bytes;
  first_expiry_ = std::min(first_expiry_, held.expiry);
  lane.held.emplace(last, std::move(held));
  return bytes;
}

void RangeReader::DropExpired(uint64_t floor) {
  held_bytes_ = 0, first_expiry_ = kUnbounded;
  for (Lane& lane : lanes_) {
    std::erase_if(lane.held, [&](const auto& held) { return held.second.expiry <= floor; });
    for (const auto& [last, held] : lane.held) {
      held_bytes_ += held.bytes;
      first_expiry_ = std::min(first_expiry_, held.expiry);
    }
  }
}

void RangeReader::Finish() {
  if (std::exchange(finished_, true)) return;
  Cancel();
  DropExpired(kUnbounded);
}

void RangeReader::Cancel() {
  for (const Lane& lane : lanes_) lane.source->Cancel();
}

}  // namespace fastrec
