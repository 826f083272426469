// A layout with several rows for each record, each at one of its timesteps. Saved states depend on
// its order and its draws: they must never change.
#pragma once

#include "plan/layout.h"

namespace fastrec {

struct WindowRule {
  uint32_t before = 0, after = 0;  // No row stands at so many of a record's first and last steps,
  uint32_t per_record = 0;         // unless this is not 0 and there are no others.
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
