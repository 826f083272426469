// Decodes records into the rows of a batch.
#pragma once

#include <span>

#include "decode/cell_reader.h"
#include "decode/entry_finder.h"

namespace fastrec {

struct SkipPolicy {
  bool damage = false;
  bool mismatch = false;
};

// Not thread-safe: each thread has its own. It scans a record once to find the keys, and then reads
// each column.
class Decoder {
 public:
  Decoder(const Schema& schema, SkipPolicy skip_policy, Pool& pool, Draws draws = {});

  // Writes the records to the rows from `first_row` on. Throws a Damaged or a Mismatch for a
  // record that is not to be skipped; rows_done() then tells which it was.
  Piece Decode(std::span<const Record> records, const BatchBuilder& batch, uint64_t first_row);
  size_t rows_done() const { return rows_done_; }

  // Whether any record of the last piece had this column's key.
  bool Saw(size_t column) const;

 private:
  struct Sizes {
    size_t values = 0, shapes = 0, timesteps = 0;
  };

  void ReadColumns(const Record& record, uint64_t row, Piece& piece);
  void ReadColumn(size_t column, const Record& record, uint64_t row, Piece& piece);
  void ReadTimesteps(size_t column, Piece::Cells& cells);
  void ReadRepeated(size_t column, Piece::Cells& cells);
  void ReadTimestep(size_t column, const List& list, Piece::Cells& cells);
  uint64_t ReadCanonicalTimesteps(size_t column, Bytes& timesteps, GrowingBuffer& values);
  void ReadVaryingCell(size_t column, const List& list, Piece::Cells& cells);
  void Commit(const Record& record, Piece& piece);
  void Skip(const Record& record, uint64_t row, Mismatch& mismatch, Piece& piece);

  const Schema& schema_;
  const SkipPolicy skip_policy_;
  Pool& pool_;
  Scratch scratch_;
  CellReader cells_;
  EntryFinder finder_;
  std::vector<uint8_t*> dense_;   // The first row of each dense column.
  std::vector<Sizes> committed_;  // Of each column, after the last record that matched.
  Shape shape_;
  size_t rows_done_ = 0;
};

}  // namespace fastrec
