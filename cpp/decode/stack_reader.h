// Reads several features into one cell, whose last axis has a place for each *member*.
#pragma once

#include "decode/cell_reader.h"
#include "decode/entry_finder.h"

namespace fastrec {

// Not thread-safe. It works on the record that the finder has scanned last, and throws a Mismatch
// that names the member.
class StackReader {
 public:
  StackReader(const Schema& schema, const EntryFinder& finder, CellReader& cells, Scratch& scratch)
      : schema_(schema), finder_(finder), cells_(cells), scratch_(scratch) {}

  void ReadFixed(size_t column, uint8_t* out);
  void ReadVarying(size_t column, Piece::Cells& cells);

 private:
  template <class Read>
  void ForEachMember(size_t column, Read read);
  void Scatter(size_t column, size_t member, uint64_t count, uint8_t* out) const;

  const Schema& schema_;
  const EntryFinder& finder_;
  CellReader& cells_;
  Scratch& scratch_;
  GrowingBuffer member_;  // The values of one.
};

}  // namespace fastrec
