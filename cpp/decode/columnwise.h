// Decodes a table's records a key at a time, where the EntryFinder goes a record at a time.
//
// Writers nearly always repeat their order of keys. So this takes a group of records, expects the
// first key of each to be what it was in an earlier record, stores those values, and goes on to the
// second key. A vector then holds several records' entries. Every byte is checked against what is
// expected, and if a record differs, its group is left to the EntryFinder.
#pragma once

#include "batch/batch.h"
#include "record/record.h"
#include "simd/kernels.h"

namespace fastrec {

// Not thread-safe. It reads nothing unless each of the columns has a Schema::Shortcut.
class ColumnwiseReader {
 public:
  ColumnwiseReader(const Schema& schema, Pool& pool);

  // Call before the first record of each piece.
  void BeginPiece(const BatchBuilder& batch, Arena& strings) {
    batch_ = &batch;
    strings_ = &strings;
  }

  // Fills the rows from `row` on with the first few records, and returns how many. It may also
  // write to the rows of the others. Call it again after each record that is read in another way.
  size_t Read(std::span<const Record> records, uint64_t row) {
    if (pause_ == 0) return ReadGroups(records, row);
    --pause_;
    return 0;
  }

 private:
  struct Entry {
    EntryPattern pattern;
    Schema::Shortcut shortcut;  // Of Kind::kNone if the schema does not read the key.
  };

  size_t ReadGroups(std::span<const Record> records, uint64_t row);
  bool ReadGroup(std::span<const Record> records, uint64_t row);
  bool LearnOrder(const Record& record);
  bool StoreValues(Schema::Shortcut shortcut, uint64_t row);
  bool StoreFloats(size_t values, uint8_t* out, size_t stride) const;
  bool StoreIntegers(size_t values, uint8_t* out, size_t stride) const;
  void StoreStrings(uint8_t* out, size_t stride) const;
  bool StoreIds(const Ids& ids, uint8_t* out, size_t stride) const;
  Bytes ValuesOf(size_t record) const;

  const Schema& schema_;
  Pool& pool_;
  const Kernels& kernels_ = ActiveKernels();
  const BatchBuilder* batch_ = nullptr;
  Arena* strings_ = nullptr;
  std::vector<Entry> order_;
  uint64_t pause_;                           // The records to leave before the next attempt.
  uint64_t next_pause_ = EntryGroup::kMost;  // Grows while attempts fail.
  EntryGroup group_;
};

}  // namespace fastrec
