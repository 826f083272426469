#include "pipeline/slot.h"

#include <algorithm>

namespace fastrec {
namespace {

constexpr uint64_t kTrialBytes = 256 << 20;

// No CPU can address more. Such a batch size is a mistake, and is refused whatever the records.
constexpr uint64_t kAllMemory = uint64_t{1} << 52;

}  // namespace

uint64_t Slot::TrialRows(uint64_t most_rows, uint64_t row_bytes) {
  const uint64_t bytes = Times(most_rows, row_bytes);
  if (bytes <= kTrialBytes || bytes > kAllMemory || most_rows == 1) return 0;
  return std::max<uint64_t>(kTrialBytes / row_bytes, 1);
}

const BatchBuilder& Slot::BuilderFor(uint64_t row, uint64_t most_rows,
                                     const std::shared_ptr<const Schema>& schema, Pool& pool) {
  const auto lock = Acquire(building_);
  if (!builder_) builder_.emplace(schema, trial_rows_ != 0 ? trial_rows_ : most_rows, pool);
  if (trial_rows_ == 0 || row < trial_rows_) return *builder_;
  if (!after_trial_) after_trial_ = std::make_unique<BatchBuilder>(schema, most_rows, pool);
  return *after_trial_;
}

Batch Slot::Finish(const std::shared_ptr<const Schema>& schema, Pool& pool) {
  if (trial_rows_ != 0) {
    if (!after_trial_) after_trial_ = std::make_unique<BatchBuilder>(schema, rows_done_, pool);
    builder_->MoveInto(std::move(*after_trial_), std::min(trial_rows_, rows_done_));
  }
  Batch finished = builder_->Finish(rows_done_);
  builder_.reset();
  return finished;
}

}  // namespace fastrec
