// What an epoch's rows are made of. A row is one record, or in a packed stream parts of several.
#pragma once

#include <memory>

#include "plan/epoch_order.h"

namespace fastrec {

// The items of a record that go to one packed row.
struct Segment {
  uint32_t length = 0;  // Of the whole record.
  uint32_t from = 0, count = 0;
};

// Where in its record a window stands.
struct Place {
  uint32_t timestep = 0, length = 0;  // The length is the record's.
  uint32_t row = 0, rows = 0;         // Among those of the record.
};

struct RowRecords {
  std::vector<uint64_t> numbers;  // The record of each row, or of each segment.
  std::vector<Segment> segments;  // Empty unless packed.
  std::vector<uint64_t> ends;     // Likewise: where each row's segments end.
  std::vector<Place> places{};    // Empty unless the rows are windows.
};

// Immutable. By itself it has a row for each record, in the order's order.
class Layout {
 public:
  explicit Layout(std::shared_ptr<const EpochOrder> order) : order_(std::move(order)) {}
  virtual ~Layout() = default;

  virtual uint64_t size() const { return order_->size(); }

  // The rows' numbers must rise.
  virtual RowRecords Take(std::span<const uint64_t> rows) const {
    RowRecords taken{{rows.begin(), rows.end()}, {}, {}};
    EpochOrder::Walker(*order_).Apply(taken.numbers);
    return taken;
  }

  // Positions of the order among which the row's records lie. Neither end falls for a later row.
  virtual Range Reach(uint64_t row) const { return {row, row + 1}; }

 protected:
  const std::shared_ptr<const EpochOrder> order_;
};

}  // namespace fastrec
