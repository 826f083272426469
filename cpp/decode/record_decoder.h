// Decodes one record at a time by one schema.
#pragma once

#include "decode/cell_reader.h"
#include "decode/entry_finder.h"

namespace fastrec {

// Not thread-safe. It scans a record once to find the keys, and then reads each column.
class RecordDecoder {
 public:
  RecordDecoder(const Schema& schema, Pool& pool, Draws draws);

  const Schema& schema() const { return schema_; }

  // Call before the first record of each piece.
  void BeginPiece(const BatchBuilder& batch, Piece& piece);

  void SetDrawsKey(uint64_t key) {
    if (ImageCells* images = cells_.images()) images->SetKey(key);
  }

  // Fills the row's dense columns, and appends to the piece's others. Throws a Mismatch, perhaps
  // after it has appended to some.
  void Read(const Record& record, uint64_t row, Piece& piece) {
    if (!finder_.Scan(record.payload(), row)) ReadColumns(record, row, piece);
  }

  // Whether any record of the last piece had this column's key.
  bool Saw(size_t column) const;

 private:
  void ReadColumns(const Record& record, uint64_t row, Piece& piece);
  void ReadColumn(size_t column, const Record& record, uint64_t row, Piece& piece);
  void ReadTimesteps(size_t column, Piece::Cells& cells);
  void ReadRepeated(size_t column, Piece::Cells& cells);
  void ReadTimestep(size_t column, const List& list, Piece::Cells& cells);
  uint64_t ReadCanonicalTimesteps(size_t column, Bytes& timesteps, GrowingBuffer& values);
  void ReadVaryingCell(size_t column, const List& list, Piece::Cells& cells);

  const Schema& schema_;
  Pool& pool_;
  Scratch scratch_;
  CellReader cells_;
  EntryFinder finder_;
  std::vector<uint8_t*> dense_;  // The first row of each dense column.
  Shape shape_;
};

}  // namespace fastrec
