// Notices records that a damaged deflate stream may have copied from its own output.
//
// Deflate refers back to the last 32 KiB. After a hole it can go on doing so without an error, and
// whole earlier records come out again with valid checksums.
#pragma once

#include <array>

#include "record/record.h"

namespace fastrec {

class CopyFinder {
 public:
  static constexpr uint64_t kReach = 32 << 10;

  // Takes the sound records of one file in order, those of up to kReach with their data. Returns
  // whether an equal one began in the same extent of kReach bytes, or in the one before.
  bool IsRepeat(const Record& record) {
    if (record.size > kReach) return false;
    for (const uint64_t extent = record.offset / kReach; extent_ < extent; ++extent_) {
      if (extent - extent_ <= 2) tables_[(extent_ + 1) % 2].fill(0);
    }
    const uint32_t checksum = Load<uint32_t>(record.data + record.size);
    const uint64_t key = (uint64_t{record.size} + 1) << 32 | checksum;
    const bool in_earlier = SlotFor(key, tables_[(extent_ + 1) % 2]) == key;
    return std::exchange(SlotFor(key, tables_[extent_ % 2]), key) == key || in_earlier;
  }

 private:
  // A hash table with linear probing. An extent has too few records to fill more than half.
  using Table = std::array<uint64_t, 2 * kReach / kFramingBytes>;

  static uint64_t& SlotFor(uint64_t key, Table& table) {
    size_t at = key % table.size();
    while (table[at] != 0 && table[at] != key) at = (at + 1) % table.size();
    return table[at];
  }

  std::array<Table, 2> tables_{};  // Of the even extents, and of the odd.
  uint64_t extent_ = 0;
};

}  // namespace fastrec
