// A layout whose batches hold records of similar length. Saved states depend on it: it must never
// change.
//
// Each round of the order is sorted by *class* of length, and cut into batches. A class spans 3% at
// most, and its records stay in the order's order, so each epoch has other batches. Their sizes go
// by the classes alone, so an order of one round gives the same number in every epoch.
#pragma once

#include "plan/layout.h"

namespace fastrec {

struct BucketOptions {
  uint64_t batch_size = 1;
  uint64_t max_tokens = 0;      // Unless 0, this sets the batches' sizes. No length may exceed it.
  bool drop_remainder = false;  // Leaves out the order's last records, if they fill no batch_size.
};

class Buckets final : public Layout {
 public:
  Buckets(std::shared_ptr<const EpochOrder> order, std::span<const uint32_t> lengths,
          BucketOptions options);

  uint64_t size() const override { return numbers_.size(); }
  RowRecords Take(std::span<const uint64_t> rows) const override;
  Range Reach(uint64_t row) const override;

  // The first row of each batch, and then the end.
  const std::vector<uint64_t>& cuts() const { return cuts_; }

 private:
  void AddRound(std::vector<uint64_t>& numbers, std::span<const uint32_t> lengths,
                const BucketOptions& options);

  std::vector<uint64_t> numbers_;
  std::vector<uint64_t> cuts_{0};
  std::vector<uint64_t> rounds_{0};  // The order's, each moved on to the end of a batch.
};

}  // namespace fastrec
