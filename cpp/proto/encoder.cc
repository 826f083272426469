#include "proto/encoder.h"

#include <algorithm>
#include <stdexcept>

#include "record/framing.h"

namespace fastrec {
namespace {

// Seven bits to a byte, rounded up: 1 for 0 and 127, 2 for 128. 9 / 64 is near enough to 1 / 7.
size_t VarintSize(uint64_t value) {
  return (static_cast<size_t>(std::bit_width(value | 1)) * 9 + 64) / 64;
}

// A message's size comes before it, so each record is laid out twice: a Measurer notes the size
// of every message in the order in which they open, and a Printer writes them.
struct Measurer {
  std::vector<size_t>& sizes;
  size_t total = 0;

  void Varints(std::span<const int64_t> values) {
    size_t sum = 0;
    for (const int64_t value : values) sum += VarintSize(static_cast<uint64_t>(value));
    total += sum;
  }
  void Raw(Bytes bytes) { total += bytes.size; }
  template <class Body>
  void Message(unsigned, Body body) {
    const size_t slot = sizes.size(), before = total;
    sizes.push_back(0);
    body();
    sizes[slot] = total - before;
    total += 1 + VarintSize(sizes[slot]);
  }
};

struct Printer {
  const size_t* next_size;
  uint8_t* at;

  // Sizes that vary defeat branch prediction, so up to four bytes are stored at once. Those too
  // many are overwritten by what follows, which is at least the record's checksum.
  void Varint(uint64_t value) {
    if (value < 1 << 28) {
      const size_t size = VarintSize(value);
      const uint64_t groups = (value & 0x7f) | (value << 1 & 0x7f00) | (value << 2 & 0x7f0000) |
                              (value << 3 & 0x7f000000);
      Store(at, static_cast<uint32_t>(groups | uint64_t{0x808080} >> (32 - 8 * size)));
      at += size;
      return;
    }
    for (; value >= 0x80; value >>= 7) *at++ = static_cast<uint8_t>(value | 0x80);
    *at++ = static_cast<uint8_t>(value);
  }
  void Varints(std::span<const int64_t> values) {
    Printer local = *this;  // No store can alias it, so `at` stays in a register.
    for (const int64_t value : values) local.Varint(static_cast<uint64_t>(value));
    at = local.at;
  }
  void Raw(Bytes bytes) { Copy(std::exchange(at, at + bytes.size), bytes); }
  template <class Body>
  void Message(unsigned number, Body body) {
    *at++ = DelimitedTag(number);
    Varint(*next_size++);
    body();
  }
};

template <class Out>
void PutFeature(const EncoderColumn& column, size_t cell, Out& out) {
  if (column.kind == Kind::kNone) return;
  const auto first = static_cast<size_t>(column.cell_splits[cell]);
  const auto count = static_cast<size_t>(column.cell_splits[cell + 1]) - first;
  out.Message(static_cast<unsigned>(column.kind), [&] {
    if (count == 0) return;
    if (column.kind == Kind::kBytes) {
      for (size_t i = 0; i < count; ++i)
        out.Message(1, [&] { out.Raw(column.strings[first + i]); });
      return;
    }
    out.Message(1, [&] {
      if (column.kind == Kind::kFloat) {
        return out.Raw({reinterpret_cast<const uint8_t*>(&column.floats[first]), 4 * count});
      }
      out.Varints(column.integers.subspan(first, count));
    });
  });
}

template <class Out>
void PutRecord(std::span<const EncoderColumn> columns, size_t record, Out& out) {
  for (const Section section : {kFeatures, kFeatureLists}) {
    auto belongs = [&](const EncoderColumn& column) {
      return column.timestep_splits.empty() == (section == kFeatures) &&
             (column.rows.empty() || column.rows[record] >= 0);
    };
    if (std::ranges::none_of(columns, belongs)) continue;
    out.Message(section, [&] {
      for (const EncoderColumn& column : columns) {
        if (!belongs(column)) continue;
        const size_t row = column.rows.empty() ? record : static_cast<size_t>(column.rows[record]);
        out.Message(1, [&] {
          out.Message(1, [&] { out.Raw(Bytes::Of(column.key)); });
          out.Message(2, [&] {
            if (section == kFeatures) return PutFeature(column, row, out);
            for (auto timestep = column.timestep_splits[row];
                 timestep < column.timestep_splits[row + 1]; ++timestep) {
              out.Message(1, [&] { PutFeature(column, static_cast<size_t>(timestep), out); });
            }
          });
        });
      }
    });
  }
}

void CheckSplits(std::span<const int64_t> splits, size_t rows, size_t items) {
  if (splits.size() != rows + 1 || splits[0] != 0 || !std::ranges::is_sorted(splits) ||
      static_cast<size_t>(splits.back()) != items) {
    throw std::invalid_argument("row splits must rise from 0 to the number of values");
  }
}

size_t CountOwnRows(std::span<const int64_t> rows, size_t records) {
  int64_t count = 0;
  const auto in_turn = [&](int64_t row) { return row < 0 || row == count++; };
  if (rows.size() != records || !std::ranges::all_of(rows, in_turn)) {
    throw std::invalid_argument("the records that have a feature must take its rows in turn");
  }
  return static_cast<size_t>(count);
}

}  // namespace

void EncodeRecords(std::span<const EncoderColumn> columns, size_t rows, Pool& pool,
                   GrowingBuffer& out) {
  for (const EncoderColumn& column : columns) {
    const size_t values = column.integers.size() + column.floats.size() + column.strings.size();
    const size_t cells = std::max<size_t>(column.cell_splits.size(), 1) - 1;
    const size_t own = column.rows.empty() ? rows : CountOwnRows(column.rows, rows);
    CheckSplits(column.cell_splits, column.timestep_splits.empty() ? own : cells, values);
    if (!column.timestep_splits.empty()) CheckSplits(column.timestep_splits, own, cells);
  }
  std::vector<size_t> sizes;
  for (size_t row = 0; row < rows; ++row) {
    sizes.clear();
    Measurer measurer{sizes};
    PutRecord(columns, row, measurer);
    uint8_t* header = out.Extend(pool, kFramingBytes + measurer.total);
    Printer printer{sizes.data(), header + kHeaderBytes};
    PutRecord(columns, row, printer);
    WriteFrame(header, measurer.total);
  }
}

}  // namespace fastrec
