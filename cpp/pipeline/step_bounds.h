// Where the steps of one execution begin and end, as far as that is known yet: the schedule, and
// what reading adds to it. That is the number of records, and in a scan the ends that bytes set.
#pragma once

#include <deque>
#include <span>

#include "record/record.h"
#include "source/batch_schedule.h"

namespace fastrec {

// What the records take in their files.
uint64_t FileBytes(std::span<const Record> records);

// Not thread-safe. The last step so far may end sooner than End says, but never later.
class StepBounds {
 public:
  // `row_bytes` is what the dense arrays take for each record.
  StepBounds(BatchSchedule schedule, uint64_t row_bytes);

  bool by_bytes() const { return schedule_.batch_bytes != 0; }

  // The number of records, and of steps. Both are kUnbounded until they are known.
  uint64_t records() const { return records_; }
  uint64_t steps() const { return steps_; }
  void SetRecords(uint64_t records);

  uint64_t Begin(uint64_t step) const { return by_bytes() ? CutAt(step) : schedule_.Begin(step); }
  uint64_t End(uint64_t step) const { return Begin(step + 1); }
  uint64_t RowsOf(uint64_t step) const { return std::min(End(step), records_) - Begin(step); }
  uint64_t StepOf(uint64_t ordinal) const;

  // How far the source must get before a step can leave: far enough to tell whether another one
  // follows it. For the last step that is the end of the source, which may still bring an error.
  uint64_t NeededFrontier(uint64_t step) const {
    if (records_ != kUnbounded) return step + 1 < steps_ ? End(step) : kUnbounded;
    return End(step) + (schedule_.drop_remainder ? schedule_.batch_size : 1);
  }

  // If by_bytes(), all records must be given in order, before their steps are asked for. `bytes` is
  // their FileBytes. Returns the step that was the last before, and may now have its end.
  uint64_t Cut(uint64_t ordinal, std::span<const Record> records, uint64_t bytes);

  // No step before this one will be asked about again.
  void ForgetBefore(uint64_t step) {
    for (; first_ < step && cuts_.size() > 1; ++first_) cuts_.pop_front();
  }

 private:
  uint64_t CutAt(uint64_t step) const;
  uint64_t LastCutStep() const { return first_ + cuts_.size() - 1; }

  BatchSchedule schedule_;
  uint64_t records_ = kUnbounded, steps_ = kUnbounded;

  std::deque<uint64_t> cuts_{0};  // Where the steps from `first_` on begin.
  uint64_t first_ = 0;
  uint64_t last_rows_ = 0, last_bytes_ = 0;  // What the last of them holds so far.
};

}  // namespace fastrec
