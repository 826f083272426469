// Packs records into rows: the longest first, each into the row that it leaves the least room in.
// Saved states depend on the result, ties included: it must never change.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace fastrec {

// Not thread-safe. Its work is linear in the number of records.
class BestFit {
 public:
  explicit BestFit(uint32_t row_length);

  // Returns the number of rows. No length may exceed the row's.
  uint32_t Pack(std::span<const uint32_t> lengths);

  // Of the last Pack: the row of each record.
  const std::vector<uint32_t>& rows() const { return rows_; }

 private:
  static constexpr uint32_t kNone = UINT32_MAX;

  void SortLongestFirst(std::span<const uint32_t> lengths);
  uint32_t LeastRoomFor(uint32_t length) const;
  void Put(uint32_t row, uint32_t room);
  uint32_t Take(uint32_t room);

  const uint32_t row_length_;
  std::vector<uint64_t> sorted_,
      unsorted_;  // What a record falls short of a row by, and its index.
  std::vector<uint32_t> rows_;

  // The rows with equal room form a list. A bit tells which lists have rows, and another which
  // words of those bits are not zero.
  std::vector<uint32_t> first_with_room_, next_;
  std::vector<uint64_t> bits_, words_;
};

}  // namespace fastrec
