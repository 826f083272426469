// Turns one Feature's values into one cell of a column.
#pragma once

#include "batch/batch.h"
#include "decode/image_cells.h"
#include "proto/inflate.h"
#include "simd/kernels.h"

namespace fastrec {

// Not thread-safe. Whatever does not fit throws a Mismatch, and may leave part of a cell behind.
class CellReader {
 public:
  CellReader(const Schema& schema, Pool& pool, CropKeys crop_keys);

  // Null unless the schema has images.
  ImageCells* images() const { return images_.get(); }

  // All of a record's values together may expand to the schema's `largest_cell`.
  void BeginRecord() { room_to_expand_ = schema_.largest_cell; }

  // Where the bytes of strings are kept.
  void KeepStringsIn(Arena& strings) { strings_ = &strings; }

  // For a column whose cells are all alike.
  [[gnu::always_inline]] void ReadFixed(size_t column, const List& list, uint8_t* out) {
    const Column& spec = schema_.columns[column];
    const Schema::Derived& facts = schema_.derived[column];
    if (spec.encoding == Encoding::kList) return ReadList(column, list, facts.elements, out);
    if (list.values.size == 0) return ReadMissing(column, out);
    if (list.kind != facts.kind) ThrowWrongKind(list);
    ReadEncoded(column, spec.compressed ? Inflated(column, list, spec.shape) : list, spec.shape,
                out);
  }

  // The same for a cell, or a stack's member, of Encoding::kList and `count` elements.
  [[gnu::always_inline]] void ReadList(size_t column, const List& list, uint64_t count,
                                       uint8_t* out) {
    const Schema::Derived& facts = schema_.derived[column];
    if (list.values.size == 0) return ReadMissing(column, out);
    if (list.kind != facts.kind) ThrowWrongKind(list);
    ReadValues(column, list, count, out);
  }

  // For one whose cells vary. `shape` is the column's, with its named dimensions filled in.
  void ReadVarying(size_t column, List list, Shape& shape, Piece::Cells& cells);

  // Cuts a list into cells (or a member into items) that are all alike, and returns their number.
  uint64_t ReadMany(size_t column, const List& list, GrowingBuffer& values);

 private:
  [[noreturn]] static void ThrowWrongKind(const List& list);
  void ReadMissing(size_t column, uint8_t* out) const;
  void ReadValues(size_t column, const List& list, uint64_t count, uint8_t* out);
  void ReadIntegers(const List& list, uint64_t count, int64_t* out) const;
  void ReadEncoded(size_t column, const List& list, const Shape& shape, uint8_t* out);
  List Inflated(size_t column, const List& list, const Shape& shape);
  void ReadStoredImage(size_t column, Bytes file, Shape& shape, GrowingBuffer& values);
  int64_t FreeLength(size_t column, const List& list, const Shape& shape);

  const Schema& schema_;
  Pool& pool_;
  const std::unique_ptr<ImageCells> images_;
  Inflater inflater_{pool_};
  Arena* strings_ = nullptr;
  uint64_t room_to_expand_ = schema_.largest_cell;
  std::vector<int64_t> integers_;
  const decltype(Kernels::decode_varints) decode_varints_ = ActiveKernels().decode_varints;
};

}  // namespace fastrec
