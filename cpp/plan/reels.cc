#include "plan/reels.h"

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

Reels::Reels(std::vector<std::shared_ptr<Source>> sources, std::vector<Stretch> stretches,
             uint64_t budget_bytes)
    : reels_(sources.size()), stretches_(std::move(stretches)), budget_bytes_(budget_bytes) {
  for (size_t i = 0; i < sources.size(); ++i) reels_[i].source = std::move(sources[i]);
  std::ranges::sort(stretches_, {}, &Stretch::first_number);
  for (const Stretch& stretch : stretches_) reels_.at(stretch.reel).stretches.push_back(stretch);
}

Record Reels::Fetch(uint64_t number, Location where, uint64_t floor, Pool& pool, Run& run) {
  if (floor >= first_expiry_) DropExpired(floor);
  const auto after = std::ranges::upper_bound(stretches_, number, {}, &Stretch::first_number);
  if (after == stretches_.begin()) throw CountError{};
  Reel& reel = reels_[after[-1].reel];

  const Record* found;
  while (!(found = Find(reel, where))) {
    if (reel.error) std::rethrow_exception(reel.error);
    if (reel.ended) throw CountError{};
    Wind(reel, floor, pool);
  }
  if (found->offset != where.offset) throw Damaged{where, {DamageCause::kWrongIndex, 0, 0}};
  Record record = *found;
  record.data = run.extra.Keep(pool, record.payload()).data;

  if (held_bytes_ < budget_bytes_ && !reel.ended) {
    reel.credit += static_cast<int64_t>(kFramingBytes + record.size);
    while (reel.credit > 0 && !reel.ended)
      reel.credit -= static_cast<int64_t>(Wind(reel, floor, pool));
  }
  return record;
}

const Record* Reels::Find(const Reel& reel, Location where) {
  const auto held = reel.held.lower_bound({where.file, where.record});
  if (held == reel.held.end() || held->first.first != where.file) return nullptr;
  const std::vector<Record>& records = held->second.run.records;
  const uint64_t first = held->first.second + 1 - records.size();
  return where.record < first ? nullptr : &records[where.record - first];
}

// Reads one run, which has consecutive records of one file, and returns its bytes.
uint64_t Reels::Wind(Reel& reel, uint64_t floor, Pool& pool) {
  Held held;
  Run& run = held.run;
  reel.ended = !reel.source->Next(run) || run.ends || run.error;
  reel.error = run.error;
  if (run.records.empty()) return 0;

  const Key first{uint64_t{run.records.front().file}, run.records.front().number};
  const Key last{first.first, run.records.back().number};
  auto stretch = std::ranges::lower_bound(reel.stretches, first, {}, [](const Stretch& each) {
    return Key{each.file, each.last_record};
  });
  for (; stretch != reel.stretches.end() && Key{stretch->file, stretch->first_record} <= last;
       ++stretch) {
    held.expiry = std::max(held.expiry, stretch->expiry);
  }
  uint64_t bytes = 0;
  for (const Record& record : run.records) bytes += kFramingBytes + record.size;
  if (held.expiry <= floor) return bytes;

  if (run.capacity() > 2 * bytes) Compact(run, bytes, pool);
  held_bytes_ += held.bytes = bytes;
  first_expiry_ = std::min(first_expiry_, held.expiry);
  reel.held.emplace(last, std::move(held));
  return bytes;
}

void Reels::DropExpired(uint64_t floor) {
  held_bytes_ = 0, first_expiry_ = kUnbounded;
  for (Reel& reel : reels_) {
    std::erase_if(reel.held, [&](const auto& held) { return held.second.expiry <= floor; });
    for (const auto& [last, held] : reel.held) {
      held_bytes_ += held.bytes;
      first_expiry_ = std::min(first_expiry_, held.expiry);
    }
  }
}

void Reels::Finish() {
  if (std::exchange(finished_, true)) return;
  Cancel();
  DropExpired(kUnbounded);
}

void Reels::Cancel() {
  for (const Reel& reel : reels_) reel.source->Cancel();
}

}  // namespace fastrec
