// A layout that is read in *lanes*: stretches of its rows, which go on side by side.
#pragma once

#include "plan/layout.h"

namespace fastrec {

class LanedLayout final : public Layout {
 public:
  // `positions` has the first of each lane in the order. A lane's first row is the first that needs
  // no earlier record, so that it never has to read the end of another lane.
  LanedLayout(std::shared_ptr<const Layout> layout, std::span<const uint64_t> positions);

  // The first row of each lane, and then the end.
  const std::vector<uint64_t>& starts() const { return starts_; }

  uint64_t size() const override { return layout_->size(); }
  Range Reach(uint64_t row) const override { return layout_->Reach(row); }

  // The rows need to rise only within each lane.
  RowRecords Take(std::span<const uint64_t> rows) const override;

 private:
  const std::shared_ptr<const Layout> layout_;
  std::vector<uint64_t> starts_;
};

}  // namespace fastrec
