// Reads the integer features that give a column's values their structure: the partitions that cut
// them into rows, and a sparse column's indices. Each record is checked by itself, so no value can
// move into another's row.
#pragma once

#include "decode/entry_finder.h"

namespace fastrec {

// Not thread-safe. It works on the record that the finder has scanned last, and throws a Mismatch.
class StructureReader {
 public:
  StructureReader(const Schema& schema, const EntryFinder& finder, Scratch& scratch)
      : schema_(schema), finder_(finder), scratch_(scratch) {}

  // For a column that reads a feature list of so many timesteps, before the first of them. Its
  // partitions are feature lists too.
  void BeginTimesteps(size_t column, uint64_t timesteps);

  // Each of these is for the cell, or the row of timesteps, that was read last.
  void PartitionCell(size_t column, uint64_t timestep, Piece::Cells& cells);
  void PartitionTimesteps(size_t column, Piece::Cells& cells);
  void IndexCell(size_t column, Piece::Cells& cells);

 private:
  template <class ListAt>
  void Cut(const std::vector<RowPartition>& partitions, int64_t items, ListAt list_at,
           std::vector<int64_t>& out);
  bool AppendLengths(const RowPartition& partition, int64_t items, std::vector<int64_t>& out) const;
  bool LoadIntegers(const List& list);
  List FeatureAt(uint32_t key);
  void Sort(std::span<int64_t> indices, size_t rank, uint8_t* values, size_t width);

  const Schema& schema_;
  const EntryFinder& finder_;
  Scratch& scratch_;
  std::vector<std::vector<Bytes>> timesteps_;  // The Features of each partition's feature list.
  std::vector<int64_t> integers_;
  std::vector<size_t> order_;
  std::vector<uint8_t> unsorted_;
};

}  // namespace fastrec
