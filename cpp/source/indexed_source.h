// Fetches each step's records by number, so that a rank reads its own share and nothing else.
//
// A run is sized by its bytes, which show only when its records have been looked up in the indexes.
// So a call of Next that finds no run waiting claims a *lookup* of records and a turn number, looks
// them up in parallel with other calls, and queues their runs in the order of the turn numbers.
//
// While records come from a disk, each fetch first asks the kernel for later runs of its lookup.
#pragma once

#include <deque>
#include <optional>

#include "base/sync.h"
#include "source/batch_schedule.h"
#include "source/file_table.h"
#include "source/permutation.h"
#include "source/read_ahead.h"
#include "source/source.h"

namespace fastrec {

// Where a rank's steps lie in the order of the whole epoch, which all ranks share.
struct Share {
  uint64_t first = 0;          // The position of the first full step's first record,
  uint64_t step_stride = 0;    // and the distance from one full step to the next.
  std::vector<uint64_t> tail;  // The position of each shorter step's first record.
};

class IndexedSource : public Source {
 public:
  // With no `shuffle_key`, the epoch's order is that of the record numbers.
  IndexedSource(std::shared_ptr<FileTable> files, BatchSchedule schedule, Share share,
                std::optional<uint64_t> shuffle_key, Checks checks, std::shared_ptr<Pool> pool);

  bool Next(Run& run) final;
  void LeaveLargeRecordsUnread() final { leaves_unread_ = true; }

 protected:
  // The record numbers of some consecutive ordinals.
  virtual std::vector<uint64_t> Numbers(uint64_t first, uint64_t count) const;

  // Fills the run, whose ordinal is set. Turn numbers count the runs in their order.
  virtual void Fetch(Located& located, Located::Part part, uint64_t turn_number, Run& run);

  const std::shared_ptr<Pool> pool_;
  const std::shared_ptr<FileTable> files_;

 private:
  struct Lookup {
    uint64_t ordinal;
    Located located;
    size_t runs_given = 0;
  };

  void QueueNextLookup(std::unique_lock<std::mutex>& lock, Run& run);
  uint64_t Claim(uint64_t& count);

  const BatchSchedule schedule_;
  const Share share_;
  std::optional<Permutation> permutation_;
  const Checks checks_;
  const uint64_t total_;
  ReadAhead read_ahead_;
  bool leaves_unread_ = false;

  Turnstile queueing_;
  std::mutex mutex_;  // Guards all below.
  std::deque<std::shared_ptr<Lookup>> lookups_;
  uint64_t claimed_ = 0, turns_ = 0, runs_ = 0;
};

}  // namespace fastrec
