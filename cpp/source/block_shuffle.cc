#include "source/block_shuffle.h"

#include <algorithm>
#include <array>

namespace fastrec {
namespace {

constexpr size_t kPiles = 256;  // Frozen, like the table below: the order depends on both.

// A table for drawing distances, each 63/64 as likely as the one before: of its 4096 entries, 64
// are 0, 63 are 1, and so on. `left` is the number still to fill, with 32 bits of fraction.
constexpr auto kDistances = [] {
  std::array<uint8_t, 4096> distances{};
  uint64_t left = uint64_t{distances.size()} << 32;
  for (size_t distance = 0, at = 0; at < distances.size(); ++distance) {
    left -= left / 64;
    while (at < distances.size() - (left >> 32)) {
      distances[at++] = static_cast<uint8_t>(distance % kPiles);
    }
  }
  return distances;
}();

// A stored record is its Record without the pointer, and then its payload.
constexpr size_t kPointerBytes = sizeof(Record::data);
constexpr size_t kFieldBytes = sizeof(Record) - kPointerBytes;
static_assert(offsetof(Record, data) == 0);

// Frozen: what a record counts for against the budget decides when piles leave, and so the order.
// These need not be what a record takes in memory, and must not follow it if that changes.
constexpr uint64_t kBudgetBytesPerRecord = 24;  // Besides its payload.
constexpr uint64_t kBudgetBytesPerDamage = 24;  // Instead of a damaged record's payload.

uint64_t BudgetBytes(const Record& record) {
  // A damaged record's size is sizeof(Damage). As a difference, this costs nothing while it is 0.
  constexpr uint64_t kCorrection = kBudgetBytesPerDamage - sizeof(Damage);
  return kBudgetBytesPerRecord + record.size + (record.damaged ? kCorrection : 0);
}

}  // namespace

BlockShuffle::BlockShuffle(std::unique_ptr<SequentialSource> input, uint64_t budget_bytes,
                           uint64_t key, std::shared_ptr<Pool> pool)
    : input_(std::move(input)),
      budget_(budget_bytes),
      pool_(std::move(pool)),
      page_bytes_(std::clamp<size_t>(budget_bytes / (16 * kPiles), 1 << 10, 256 << 10)),
      random_(key) {
  for (size_t i = 0; i < kPiles; ++i) ring_.emplace_back(page_bytes_);
}

// Gives out a pile if one is ready. Otherwise deals one run of the input, and gives out nothing.
bool BlockShuffle::Next(Run& run) {
  std::unique_lock lock = Acquire(mutex_);
  if (!ready_.empty()) {
    Pile pile = std::move(ready_.front());
    ready_.pop_front();
    lock.unlock();
    Unpack(pile, run);
    return true;
  }
  ++dealers_;
  lock.unlock();

  if (!input_->Next(run)) {
    lock.lock();
    --dealers_;
    published_.notify_all();
    published_.wait(lock, [&] { return !ready_.empty() || dealers_ == 0; });
    return !ready_.empty();
  }

  // Only choosing where each record goes is done in turn. The copying runs in parallel, so a pile
  // is published once every earlier run has been copied too.
  std::vector<uint8_t*> targets;
  std::vector<Pile> leaving;
  {
    const Turnstile::Turn turn(dealing_, run.turn_number);
    Deal(run, targets, leaving);
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    const Record& record = run.records[i];
    std::memcpy(targets[i], reinterpret_cast<const uint8_t*>(&record) + kPointerBytes, kFieldBytes);
    Copy(targets[i] + kFieldBytes, record.payload());
  }
  const Turnstile::Turn turn(publishing_, run.turn_number);
  run.Clear();
  Acquire(lock);
  for (Pile& pile : leaving) ready_.push_back(std::move(pile));
  --dealers_;
  published_.notify_all();
  return true;
}

// Reserves room in a pile for each record, at `targets`, and moves the piles that the budget or the
// input's end pushes out to `leaving`. After the end or an error, an empty last pile reports it.
void BlockShuffle::Deal(const Run& input, std::vector<uint8_t*>& targets,
                        std::vector<Pile>& leaving) {
  if (dealt_all_) return;
  std::exception_ptr error = input.error;
  try {
    targets.reserve(input.records.size());
    for (const Record& record : input.records) {
      const size_t size = kFieldBytes + record.size;
      const uint64_t cost = BudgetBytes(record);
      Pile& pile = ring_[(front_ + kDistances[random_.Next() % kDistances.size()]) % kPiles];
      uint8_t* target = pile.memory.Allocate(*pool_, size);
      if (pile.extents.empty() || pile.extents.back().end() != target) {
        pile.extents.push_back({target, 0});
      }
      pile.extents.back().size += size;
      pile.bytes += cost;
      ++pile.records;
      targets.push_back(target);
      for (held_bytes_ += cost; held_bytes_ > budget_;) {
        if (Pile front = TakeFront(); front.records != 0) leaving.push_back(std::move(front));
      }
    }
    while (input.ends && held_bytes_ != 0) leaving.push_back(TakeFront());
  } catch (...) {
    error = std::current_exception();
  }
  if (!input.ends && !error) return;
  dealt_all_ = true;
  Pile& last = leaving.emplace_back(page_bytes_);
  last.ordinal = ordinal_;
  last.ends = !error;
  last.error = error;
}

BlockShuffle::Pile BlockShuffle::TakeFront() {
  Pile pile = std::exchange(ring_[front_], Pile(page_bytes_));
  front_ = (front_ + 1) % kPiles;
  held_bytes_ -= pile.bytes;
  pile.ordinal = std::exchange(ordinal_, ordinal_ + pile.records);
  pile.key = random_.Next();
  return pile;
}

// Makes a run of the pile's records, shuffled. The run takes over the pile's memory.
void BlockShuffle::Unpack(Pile& pile, Run& run) {
  run.ordinal = pile.ordinal;
  run.ends = pile.ends;
  run.error = pile.error;
  try {
    run.records.reserve(pile.records);
  } catch (...) {
    run.error = std::current_exception();
    return;
  }
  for (const Bytes extent : pile.extents) {
    // The pile has long left the cache. Fetching it in order is far quicker than in shuffled order.
    for (size_t at = 0; at < extent.size; at += 64) __builtin_prefetch(extent.data + at, 0, 2);
    for (const uint8_t* at = extent.data; at != extent.end();) {
      Record& record = run.records.emplace_back();
      std::memcpy(reinterpret_cast<uint8_t*>(&record) + kPointerBytes, at, kFieldBytes);
      record.data = at + kFieldBytes;
      at = record.data + record.size;
    }
  }
  Random(pile.key).Shuffle(run.records);
  std::swap(run.extra, pile.memory);
}

}  // namespace fastrec
