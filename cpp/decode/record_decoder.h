// Decodes one record at a time by one schema.
#pragma once

#include "decode/cell_reader.h"
#include "decode/entry_finder.h"
#include "decode/large_records.h"
#include "decode/stack_reader.h"
#include "decode/structure_reader.h"

namespace fastrec {

// Not thread-safe. It scans a record once to find the keys, and then reads each column.
class RecordDecoder {
 public:
  RecordDecoder(const Schema& schema, Pool& pool, CropKeys crop_keys);

  const Schema& schema() const { return schema_; }

  // Call before the first record of each piece. `may_borrow` promises to keep the records' memory
  // if the piece borrows timesteps from it.
  void BeginPiece(const BatchBuilder& batch, Piece& piece, bool may_borrow);

  void SetDrawsKey(uint64_t key) {
    if (ImageCells* images = cells_.images()) images->SetKey(key);
  }

  // Fills the row's dense columns, and appends to the piece's others. Throws a Mismatch, perhaps
  // after it has appended to some.
  void Read(const Record& record, uint64_t row, Piece& piece) {
    if (!finder_.Scan(record.payload(), row)) ReadColumns(record, row, piece);
  }

  void Read(const Record& record, std::span<const LargeRecordReader::Hole> holes, uint64_t row,
            Piece& piece);

 private:
  void ReadColumns(const Record& record, uint64_t row, Piece& piece);
  void ReadColumn(size_t column, const Record& record, uint64_t row, Piece& piece);
  void ReadTimesteps(size_t column, Bytes record, Piece::Cells& cells);
  void ReadWindow(size_t column, uint8_t* out);
  void ReadRepeated(size_t column, Piece::Cells& cells);
  void ReadTimestep(size_t column, const List& list, uint64_t timestep, Piece::Cells& cells);
  uint64_t ReadCanonicalTimesteps(size_t column, Bytes record, Bytes& timesteps,
                                  Piece::Cells& cells);
  void ReadVaryingCell(size_t column, const List& list, uint64_t timestep, Piece::Cells& cells);
  int64_t NamedSize(size_t column, size_t dimension, uint64_t timestep);
  bool IsPresent(uint32_t key, Encoding sense);

  const Schema& schema_;
  Pool& pool_;
  Scratch scratch_;
  CellReader cells_;
  EntryFinder finder_;
  StackReader stacks_{schema_, finder_, cells_, scratch_};
  StructureReader structure_{schema_, finder_, scratch_};
  std::vector<uint8_t*> dense_;  // The first row of each dense column.
  bool may_borrow_ = false;
  Shape shape_;
  std::vector<std::vector<int64_t>> sizes_;  // The list of each named dimension of a column.
};

}  // namespace fastrec
