// A batch from its first record to its delivery.
#pragma once

#include <optional>

#include "base/sync.h"
#include "batch/batch.h"

namespace fastrec {

// Threads call BuilderFor, and write their own rows, without the pipeline's mutex. So does the one
// that has taken on the finishing. All else needs it.
//
// Until a batch has been filled, nothing says that there are as many records as the batch size. So
// a very large first batch begins with a *trial*: arrays for its first rows alone. Those for all
// rows are made when the records outrun the trial, or else at the end, as large as is needed.
class Slot {
 public:
  explicit Slot(uint64_t trial_rows) : trial_rows_(trial_rows) {}

  // The trial for a first batch of at most so many rows, or 0 for none.
  static uint64_t TrialRows(uint64_t most_rows, uint64_t row_bytes);

  // How many rows from this one on have the same builder.
  uint64_t RowsAlike(uint64_t row) const {
    return row < trial_rows_ ? trial_rows_ - row : kUnbounded;
  }

  // Where to write this row of a batch that has at most `most_rows`.
  const BatchBuilder& BuilderFor(uint64_t row, uint64_t most_rows,
                                 const std::shared_ptr<const Schema>& schema, Pool& pool);

  void Add(Piece&& piece, uint64_t rows) {
    builder_->Add(std::move(piece));
    rows_done_ += rows;
  }
  uint64_t rows_done() const { return rows_done_; }

  // The memory that Finish will take besides what the slot holds.
  uint64_t BytesToFinish() const { return builder_->BytesToFinish(); }
  Batch Finish(const std::shared_ptr<const Schema>& schema, Pool& pool);

  BatchBuilder& builder() { return *builder_; }

  // For a batch that is dropped unfinished.
  Skipped TakeSkipped() { return builder_ ? builder_->TakeSkipped() : Skipped{}; }

  std::optional<Batch> batch;
  uint64_t cost = 0;  // Its part of the memory that the pipeline holds.
  bool full = false;  // All rows are there, and the finishing has been taken on or put off.

 private:
  const uint64_t trial_rows_;
  uint64_t rows_done_ = 0;
  std::mutex building_;  // Guards the creation of the builders.
  std::optional<BatchBuilder> builder_;
  std::unique_ptr<BatchBuilder> after_trial_;  // Only its dense arrays are used.
};

}  // namespace fastrec
