// How one rank's records in an epoch fall into steps.
//
// A *step* is one batch on every rank. An *ordinal* counts this rank's records, where a *position*
// counts those of all ranks. Steps and ordinals are 0 where the pass starts. With batches of 4, two
// full steps and the tail {3, 2}, the steps begin at the ordinals 0, 4, 8 and 11, and end at 13.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "base/bytes.h"

namespace fastrec {

struct BatchSchedule {
  uint64_t batch_size = 1;

  // Some full steps, then up to two shorter ones. Where the number of records is not known ahead,
  // steps are full until the records run out.
  uint64_t full_steps = kUnbounded;
  std::vector<uint64_t> tail;
  bool drop_remainder = false;  // Of records that are not counted ahead.

  // Records that the source gives before ordinal 0: a replay, to resume where it cannot seek.
  uint64_t lead = 0;

  // Only the steps `phase`, `phase + stride`, ... are made; other processes make the rest.
  uint64_t stride = 1;
  uint64_t phase = 0;

  // Unless 0, a step also ends before the record that would take it past this many bytes, of
  // records or of dense arrays. Only for a SequentialSource with no count, stride or dropped
  // remainder. The functions below leave it out: see StepBounds.
  uint64_t batch_bytes = 0;

  // If set, the first ordinal of each of the `full_steps`, and then the end.
  std::shared_ptr<const std::vector<uint64_t>> begins{};

  bool counted() const { return full_steps != kUnbounded; }
  uint64_t steps() const { return full_steps + tail.size(); }  // Only if counted.
  bool Owns(uint64_t step) const { return stride == 1 || step % stride == phase; }

  uint64_t Begin(uint64_t step) const {
    if (begins) return (*begins)[std::min(step, full_steps)];
    uint64_t ordinal = std::min(step, full_steps) * batch_size;
    for (size_t i = 0; i < tail.size() && full_steps + i < step; ++i) ordinal += tail[i];
    return ordinal;
  }
  uint64_t End(uint64_t step) const { return Begin(step + 1); }

  uint64_t StepOf(uint64_t ordinal) const {
    if (begins) {
      return static_cast<uint64_t>(std::ranges::upper_bound(*begins, ordinal) - begins->begin() -
                                   1);
    }
    uint64_t step = std::min(ordinal / batch_size, full_steps);
    while (step >= full_steps && step < steps() && End(step) <= ordinal) ++step;
    return step;
  }
};

}  // namespace fastrec
