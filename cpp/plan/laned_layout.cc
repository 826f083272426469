#include "plan/laned_layout.h"

#include <numeric>

namespace fastrec {

LanedLayout::LanedLayout(std::shared_ptr<const Layout> layout, std::span<const uint64_t> positions)
    : Layout(nullptr), layout_(std::move(layout)) {
  uint64_t row = 0;
  for (const uint64_t position : positions) {
    for (uint64_t end = size(); row < end;) {
      const uint64_t middle = row + (end - row) / 2;
      Reach(middle).begin < position ? row = middle + 1 : end = middle;
    }
    starts_.push_back(row);
  }
  starts_.push_back(size());
}

// Sorts them by lane, takes them, and puts what it gets back in their order.
RowRecords LanedLayout::Take(std::span<const uint64_t> rows) const {
  std::vector<uint32_t> places(rows.size()), next(starts_.size());
  const uint64_t* const starts = starts_.data();
  for (size_t at = 0; at < rows.size(); ++at) {
    size_t lane = 0;  // With no branch on the comparison. Padding makes a lane after the last.
    for (size_t left = starts_.size(); left > 1; left -= left / 2) {
      lane += starts[lane + left / 2] <= rows[at] ? left / 2 : 0;
    }
    ++next[places[at] = static_cast<uint32_t>(lane)];
  }
  std::exclusive_scan(next.begin(), next.end(), next.begin(), 0u);
  std::vector<uint64_t> sorted(rows.size());
  for (size_t at = 0; at < rows.size(); ++at) sorted[places[at] = next[places[at]]++] = rows[at];

  const RowRecords found = layout_->Take(sorted);
  RowRecords taken;
  if (found.ends.empty()) {
    taken.numbers = std::move(sorted);
    for (size_t at = 0; at < rows.size(); ++at) taken.numbers[at] = found.numbers[places[at]];
    for (size_t at = 0; at < found.places.size(); ++at) {
      taken.places.push_back(found.places[places[at]]);
    }
    return taken;
  }
  taken.numbers.reserve(found.numbers.size());
  taken.segments.reserve(found.numbers.size());
  for (const uint32_t place : places) {
    for (uint64_t at = place == 0 ? 0 : found.ends[place - 1]; at < found.ends[place]; ++at) {
      taken.numbers.push_back(found.numbers[at]);
      taken.segments.push_back(found.segments[at]);
    }
    taken.ends.push_back(taken.numbers.size());
  }
  return taken;
}

}  // namespace fastrec
