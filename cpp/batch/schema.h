// A list of columns, prepared for decoding. Immutable, and shared by all threads.
#pragma once

#include "batch/column.h"
#include "batch/key_table.h"

namespace fastrec {

struct Schema {
  // In a `closed` schema a key that no column reads is a mismatch.
  // `largest_cell` limits the bytes that a TensorProto may expand to.
  Schema(std::vector<Column> columns, bool closed, uint64_t largest_cell,
         std::vector<size_t> measured = {}, uint64_t longest = kUnbounded);
  Schema(const Schema&) = delete;

  // What decoding needs to know about a column, worked out once.
  struct Derived {
    uint32_t key = KeyTable::kAbsent;
    std::vector<uint32_t> named_keys, member_keys, index_keys;
    std::vector<uint32_t> cell_partition_keys, timestep_partition_keys;  // Some may be kAbsent.
    Kind kind;
    Type read_as;               // What a list's values are converted to.
    size_t width;               // Of an element.
    uint64_t elements;          // In a cell, leaving out the dimensions that vary.
    uint64_t member_elements;   // The same for one member, if the column is a stack.
    uint64_t row_bytes;         // If the column is dense.
    bool has_geometry = false;  // Another column is its Geometry.
    std::string default_cell;   // As memory, with `Bytes` that point into the column.
    std::string pad_element;    // Likewise.
  };

  // A key that just one column reads, as a few float32 or int64 or as one string, is stored in its
  // row during the scan. A string that is to become an id is only noted then. Any other key has
  // Kind::kNone here.
  struct Shortcut {
    Kind kind = Kind::kNone;
    uint32_t column = 0;
    uint32_t member = 0;
  };

  // A *large value* is a cell of at least this many bytes that is stored just as it lies in its
  // row, under a key that nothing else reads.
  static constexpr uint64_t kLargeValue = 32 << 10;

  // Whether one column reads the key as a feature, and another as a feature list.
  bool InBothSections(uint32_t key) const { return sections[key] == (kFeatures | kFeatureLists); }

  const std::vector<Column> columns;
  const bool closed;
  const uint64_t largest_cell;

  // Columns of varying length that must be equally long in each record, and at most `longest`.
  const std::vector<size_t> measured;
  const uint64_t longest;

  std::vector<Derived> derived;
  KeyTable keys;
  std::vector<Shortcut> shortcuts;                  // One for each key.
  std::vector<unsigned> sections;                   // Likewise: those that columns read it from.
  std::vector<std::optional<size_t>> large_values;  // Likewise: the column, if it has them.
  int64_t parts = 0;               // The columns and members that are read from the record.
  std::vector<size_t> order;       // All columns, as they are read: images come before their masks.
  std::vector<size_t> growing;     // The columns that read features and are not dense.
  std::vector<size_t> geometries;  // The columns of Encoding::kGeometry.
  std::vector<size_t> labels;      // Those of Encoding::kNumber, kSource and kPartition.
  std::vector<size_t> of_single_ids;  // Those whose keys may have shortcuts to ids.
  bool reads_feature_lists = false;
  bool has_large_values = false;    // And no column needs them in the record.
  bool records_set_shapes = false;  // Then those of a batch may disagree.

  // Images take long to decode for their bytes, so threads share a run in pieces of so many rows.
  uint64_t piece_rows = kUnbounded;
  bool has_images() const { return piece_rows != kUnbounded; }
};

}  // namespace fastrec
