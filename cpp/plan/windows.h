// A layout with several rows for each record, each at one of its timesteps. Saved states depend on
// its order and its draws: they must never change.
#pragma once

#include "plan/layout.h"

namespace fastrec {

// Rows avoid a record's first `before` and last `after` timesteps. With `per_record`, a record that
// is too short for that has its rows at timestep 0.
struct WindowRule {
  uint32_t before = 0, after = 0, per_record = 0;
};

class Windows final : public Layout {
 public:
  // `lengths` has each record's timesteps. `starts` has the number of rows before each record, and
  // then that of all. Both are borrowed.
  Windows(std::shared_ptr<const EpochOrder> order, std::span<const uint32_t> lengths,
          std::span<const uint64_t> starts, WindowRule rule);

  uint64_t size() const override { return rows_.size(); }
  RowRecords Take(std::span<const uint64_t> rows) const override;
  Range Reach(uint64_t row) const override;

 private:
  uint32_t TimestepOf(uint64_t record, uint64_t row) const;

  const std::span<const uint32_t> lengths_;
  const std::span<const uint64_t> starts_;
  const WindowRule rule_;
  const EpochOrder rows_;
};

}  // namespace fastrec
