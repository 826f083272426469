// Mixes a sequence of records in bounded memory. Saved states depend on the order: it must never
// change.
//
// Each record is copied to one of a ring of piles, a random distance ahead of the front one. When
// the piles outgrow their budget, the front one is shuffled and given out. The distances are
// geometric, which mixes as well as replacing a random record of one large buffer does, but
// touches memory in order. If all records fit the budget, the result is a uniform permutation.
#pragma once

#include <deque>

#include "base/random.h"
#include "source/sequential_source.h"

namespace fastrec {

class BlockShuffle final : public Source {
 public:
  BlockShuffle(std::unique_ptr<SequentialSource> input, uint64_t budget_bytes, uint64_t key,
               std::shared_ptr<Pool> pool);

  bool Next(Run& run) override;
  void Cancel() override { input_->Cancel(); }

 private:
  struct Pile {
    explicit Pile(size_t page_bytes) : memory(page_bytes) {}

    Arena memory;
    std::vector<Bytes> extents;  // Of `memory`, each a series of stored records.
    uint64_t records = 0;
    uint64_t bytes = 0;  // As counted against the budget.

    // Set when it leaves the ring.
    uint64_t ordinal = 0, key = 0;
    bool ends = false;
    std::exception_ptr error;
  };

  void Deal(const Run& input, std::vector<uint8_t*>& targets, std::vector<Pile>& leaving);
  Pile TakeFront();
  static void Unpack(Pile& pile, Run& run);

  const std::unique_ptr<SequentialSource> input_;
  const uint64_t budget_;
  const std::shared_ptr<Pool> pool_;
  const size_t page_bytes_;

  Turnstile dealing_;  // Guards the next six.
  std::vector<Pile> ring_;
  size_t front_ = 0;
  Random random_;
  uint64_t held_bytes_ = 0, ordinal_ = 0;
  bool dealt_all_ = false;

  Turnstile publishing_;  // Keeps `ready_` in order. Every turn number passes both turnstiles.
  std::mutex mutex_;      // Guards the next two.
  std::deque<Pile> ready_;
  unsigned dealers_ = 0;  // Calls of Next that may yet publish piles.
  std::condition_variable published_;
};

}  // namespace fastrec
