#include "plan/packed_batch.h"

#include <algorithm>
#include <array>
#include <cwchar>
#include <numeric>

#include "batch/assemble.h"
#include "source/source.h"

namespace fastrec {
namespace {

// These two go through the C library, whose loops use the CPU's widest stores.
void FillWith(int32_t* to, size_t count, int32_t value) {
  static_assert(sizeof(wchar_t) == sizeof(int32_t));
  std::wmemset(reinterpret_cast<wchar_t*>(to), static_cast<wchar_t>(value), count);
}

void CountUp(int32_t* to, size_t count) {
  static constexpr auto kRamp = [] {
    std::array<int32_t, 2048> ramp{};
    std::iota(ramp.begin(), ramp.end(), 0);
    return ramp;
  }();
  const size_t copied = std::min(count, kRamp.size());
  std::memcpy(to, kRamp.data(), copied * sizeof(int32_t));
  std::iota(to + copied, to + count, static_cast<int32_t>(copied));
}

uint64_t ItemBytes(const Schema& schema, size_t column) {
  return schema.derived[column].elements * schema.derived[column].width;
}

uint32_t RowLength(const Plan& plan, size_t column) {
  const uint32_t own = plan.schema().columns[column].whole_row;
  return own ? own : plan.row_length;
}

class Packer {
 public:
  Packer(const Plan& plan, uint64_t step, std::span<const Piece> pieces, Pool& pool)
      : plan_(plan),
        schema_(plan.schema()),
        pool_(pool),
        rows_{plan.step_rows[step], plan.step_rows[step + 1]},
        first_entry_(plan.step_entries[step]),
        pieces_(pieces),
        places_(plan.step_entries[step + 1] - first_entry_) {}

  void AddColumn(size_t column, std::vector<Array>& arrays) {
    FindPlaces(column);
    const Column& spec = schema_.columns[column];
    const uint64_t size = ItemBytes(schema_, column), length = RowLength(plan_, column);
    Shape item(spec.shape.begin() + spec.free, spec.shape.end());
    uint8_t* items = Add(spec.type, item, size, column, arrays);
    auto* ids = reinterpret_cast<int32_t*>(Add(Type::kInt32, {}, 4, column, arrays));
    auto* positions = reinterpret_cast<int32_t*>(Add(Type::kInt32, {}, 4, column, arrays));
    for (uint64_t row = rows_.begin; row < rows_.end; ++row) {
      uint64_t at = 0;
      int32_t id = 0;
      const bool whole = SchemaOf(row).columns[column].whole_row != 0;
      for (const Plan::Placed segment : SegmentsOf(row)) {
        const Place place = places_[segment.entry];
        if (!place.kept || segment.count == 0) continue;
        // A record has the same id in every column, even in one where it is empty.
        const uint64_t count = whole ? place.count : segment.count;
        if (at + count > length) throw CountError{};  // The file has changed since it was measured.
        Copy(items + at * size, {place.items + segment.from * size, count * size});
        FillWith(ids + at, count, ++id);
        CountUp(positions + at, count);
        at += count;
      }
      if (at != length) {
        FillWithPad(items + at * size, (length - at) * size,
                    SchemaOf(row).derived[column].pad_element);
      }
      std::fill(ids + at, ids + length, 0);
      std::fill(positions + at, positions + length, 0);
      items += length * size, ids += length, positions += length;
    }
  }

  Array Sources() const {
    Buffer sources(pool_, 4 * rows_.size());
    for (uint64_t row = rows_.begin; row < rows_.end; ++row) {
      const uint64_t entry = first_entry_ + SegmentsOf(row)[0].entry;
      Store(sources.data() + 4 * (row - rows_.begin), plan_.OriginOf(entry).source);
    }
    return {Type::kInt32, {static_cast<int64_t>(rows_.size())}, std::move(sources)};
  }

  // A record that is cut counts in the step that has its beginning.
  uint64_t Records() const {
    uint64_t records = 0;
    for (uint64_t row = rows_.begin; row < rows_.end; ++row) {
      for (const Plan::Placed segment : SegmentsOf(row)) {
        records += segment.from == 0 && places_[segment.entry].kept;
      }
    }
    return records;
  }

 private:
  // Where an entry's items of one column lie, unless it was skipped.
  struct Place {
    const uint8_t* items = nullptr;
    uint32_t count = 0;
    bool kept = false;
  };

  void FindPlaces(size_t column) {
    const Column& spec = schema_.columns[column];
    const size_t size = ItemBytes(schema_, column), stride = spec.sequence ? 1 : spec.shape.size();
    for (const Piece& piece : pieces_) {
      const uint64_t end = &piece == &pieces_.back() ? places_.size() : (&piece)[1].first_row;
      const Piece::Cells& cells = piece.columns[column];
      const int64_t* length = spec.sequence ? cells.timesteps.data() : cells.shapes.data();
      const uint8_t* items = cells.values.bytes().data;
      auto skipped = piece.skipped_rows.begin();
      for (uint64_t entry = piece.first_row; entry < end; ++entry) {
        if (skipped != piece.skipped_rows.end() && *skipped == entry) {
          ++skipped;
          continue;
        }
        places_[entry] = {items, static_cast<uint32_t>(*length), true};
        items += places_[entry].count * size;
        length += stride;
      }
    }
  }

  std::span<const Plan::Placed> SegmentsOf(uint64_t row) const {
    const Plan::Placed* all = plan_.segments.data();
    return {all + plan_.row_segments[row], all + plan_.row_segments[row + 1]};
  }

  // That of the row's own source. A row of padding alone has none.
  const Schema& SchemaOf(uint64_t row) const {
    if (SegmentsOf(row).empty()) return schema_;
    const uint64_t entry = first_entry_ + SegmentsOf(row)[0].entry;
    return *plan_.decodings->at(plan_.OriginOf(entry).decoding).schema;
  }

  uint8_t* Add(Type type, Shape shape, uint64_t item_bytes, size_t column,
               std::vector<Array>& arrays) const {
    shape.insert(shape.begin(), {static_cast<int64_t>(rows_.size()), RowLength(plan_, column)});
    const uint64_t bytes = Times(Times(rows_.size(), RowLength(plan_, column)), item_bytes);
    try {
      return arrays.emplace_back(Array{type, shape, Buffer(pool_, bytes)}).buffer.data();
    } catch (const NoMemory&) {
      throw OutputTooLarge(column, {shape.begin(), shape.end()}, bytes);
    }
  }

  const Plan& plan_;
  const Schema& schema_;
  Pool& pool_;
  const Range rows_;
  const uint64_t first_entry_;
  const std::span<const Piece> pieces_;
  std::vector<Place> places_;
};

}  // namespace

uint64_t PackedBytes(const Plan& plan, uint64_t step) {
  const Schema& schema = plan.schema();
  uint64_t bytes = 0;
  for (const size_t column : schema.growing) bytes += ItemBytes(schema, column) + 8;
  const uint64_t rows = plan.step_rows[step + 1] - plan.step_rows[step];
  return std::min(Times(Times(rows, plan.row_length), bytes), kLargestRecord);
}

Batch PackedBatch(const Plan& plan, uint64_t step, BatchBuilder& decoded, Pool& pool) {
  return decoded.FinishWith([&](std::span<const Piece> pieces, Batch& batch) {
    const Schema& schema = plan.schema();
    Packer packer(plan, step, pieces, pool);
    for (const size_t column : schema.growing) packer.AddColumn(column, batch.arrays);
    if (!schema.labels.empty()) batch.arrays.push_back(packer.Sources());
    batch.rows = packer.Records();
  });
}

}  // namespace fastrec
