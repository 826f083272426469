// How one rank's records in an epoch fall into steps.
#pragma once

#include <algorithm>
#include <vector>

#include "base/bytes.h"

namespace fastrec {

// Ordinals count this rank's records, and steps its batches, from where the pass starts.
struct BatchSchedule {
  uint64_t batch_size = 1;

  // Some full steps, then up to two shorter ones. Where the number of records is not known ahead,
  // steps are full until the records run out.
  uint64_t full_steps = kUnbounded;
  std::vector<uint64_t> tail;
  bool drop_remainder = false;

  // Records that the source gives before ordinal 0: a replay, to resume where it cannot seek.
  uint64_t lead = 0;

  // Only the steps `phase`, `phase + stride`, ... are made; other processes make the rest.
  uint64_t stride = 1;
  uint64_t phase = 0;

  bool counted() const { return full_steps != kUnbounded; }
  uint64_t steps() const { return full_steps + tail.size(); }
  bool Owns(uint64_t step) const { return stride == 1 || step % stride == phase; }

  uint64_t Begin(uint64_t step) const {
    uint64_t ordinal = std::min(step, full_steps) * batch_size;
    for (size_t i = 0; i < tail.size() && full_steps + i < step; ++i) ordinal += tail[i];
    return ordinal;
  }
  uint64_t End(uint64_t step) const { return Begin(step + 1); }

  uint64_t StepOf(uint64_t ordinal) const {
    uint64_t step = std::min(ordinal / batch_size, full_steps);
    while (step >= full_steps && step < steps() && End(step) <= ordinal) ++step;
    return step;
  }
};

}  // namespace fastrec
