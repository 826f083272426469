// Fetches each step's records by number, so that a rank reads its own share and nothing else.
#pragma once

#include <optional>

#include "source/batch_schedule.h"
#include "source/file_table.h"
#include "source/permutation.h"
#include "source/source.h"

namespace fastrec {

// Where a rank's steps lie in the order of the whole epoch, which all ranks share.
struct Share {
  uint64_t first = 0;          // The position of the first full step's first record,
  uint64_t step_stride = 0;    // and the distance from one full step to the next.
  std::vector<uint64_t> tail;  // The position of each shorter step's first record.
};

class IndexedSource final : public Source {
 public:
  // With no `shuffle_key`, the epoch's order is that of the record numbers.
  IndexedSource(std::shared_ptr<FileTable> files, BatchSchedule schedule, Share share,
                std::optional<uint64_t> shuffle_key, Checks checks, std::shared_ptr<Pool> pool);

  bool Next(Run& run) override;

 private:
  uint64_t Claim(uint64_t& count);

  const std::shared_ptr<FileTable> files_;
  const BatchSchedule schedule_;
  const Share share_;
  std::optional<Permutation> permutation_;
  const Checks checks_;
  const std::shared_ptr<Pool> pool_;
  const uint64_t total_, run_records_;
  std::atomic<uint64_t> next_{0};
};

}  // namespace fastrec
