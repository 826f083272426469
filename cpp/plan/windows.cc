#include "plan/windows.h"

#include <stdexcept>

namespace fastrec {
namespace {

std::span<const uint64_t> Fitting(std::span<const uint64_t> starts, size_t records) {
  if (starts.size() != records + 1) throw std::invalid_argument("each record needs a start");
  return starts;
}

}  // namespace

Windows::Windows(std::shared_ptr<const EpochOrder> order, std::span<const uint32_t> lengths,
                 std::span<const uint64_t> starts, WindowRule rule)
    : Layout(std::move(order)),
      lengths_(lengths),
      starts_(Fitting(starts, lengths.size())),
      rule_(rule),
      rows_(order_->Expanded(starts)) {}

RowRecords Windows::Take(std::span<const uint64_t> rows) const {
  RowRecords taken{{rows.begin(), rows.end()}, {}, {}};
  EpochOrder::Walker(rows_).Apply(taken.numbers);
  taken.places.reserve(rows.size());
  for (uint64_t& number : taken.numbers) {
    const size_t record = PartAt(starts_, number);
    const uint64_t row = number - starts_[record], all = starts_[record + 1] - starts_[record];
    taken.places.push_back({TimestepOf(record, row), lengths_[record], static_cast<uint32_t>(row),
                            static_cast<uint32_t>(all)});
    number = record;
  }
  return taken;
}

Range Windows::Reach(uint64_t row) const {
  const size_t round = PartAt(rows_.rounds(), row);
  return {order_->rounds().at(round), order_->rounds().at(round + 1)};
}

// `row` counts from the record's first.
uint32_t Windows::TimestepOf(uint64_t record, uint64_t row) const {
  if (const uint64_t rows = rule_.per_record) {
    const uint64_t margins = uint64_t{rule_.before} + rule_.after;
    if (lengths_[record] <= margins) return 0;
    const uint64_t choices = lengths_[record] - margins;
    if (const auto key = order_->KeyFor(record)) {
      row %= choices;
      Permutation(choices, *key).Apply({&row, 1});
    } else {
      row = rows == 1 ? (choices - 1) / 2 : row * (choices - 1) / (rows - 1);
    }
  }
  return static_cast<uint32_t>(rule_.before + row);
}

}  // namespace fastrec
