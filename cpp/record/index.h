// Where each record of one file starts. docs/dev/formats.md describes the stored form.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>

#include "record/record.h"

namespace fastrec {

// Immutable. Held in memory exactly as it is stored, so loading is one read and one check.
class Index {
 public:
  struct DamagedRecord {
    uint64_t record;
    Damage damage;
  };

  // `offsets` has one entry for each record, and then the end of the last. `stamp` is whatever
  // the caller needs to recognise the file again.
  static Index Build(std::span<const uint64_t> offsets, std::span<const DamagedRecord> damaged,
                     Bytes stamp);

  // Of a whole file that is in memory. Nothing, unless it consists of sound records alone.
  static std::optional<Index> OfSound(Bytes file, Bytes stamp);

  // Nothing, unless these `size` bytes are a whole and sound index of a version that we know.
  static std::optional<Index> Parse(Buffer stored, size_t size);

  Bytes stored() const { return {stored_.data(), size_}; }
  Bytes stamp() const { return stamp_; }
  uint64_t records() const { return records_; }

  // Damage to the framing, by rising record number.
  const std::vector<DamagedRecord>& damaged() const { return damaged_; }
  const DamagedRecord* DamagedAt(uint64_t record) const;

  // Where `record` starts. Offset(records()) is where the last one ends. The high 32 bits are the
  // number of wraps up to the record: with wraps {7, 20}, they are 1 for records 7 to 19.
  uint64_t Offset(uint64_t record) const {
    const auto high = std::upper_bound(wraps_.begin(), wraps_.end(), record) - wraps_.begin();
    return static_cast<uint64_t>(high) << 32 | Load<uint32_t>(low_ + 4 * record);
  }
  // The offsets, of 32 bits each. Null if that is too few, or if the framing has damage.
  const uint8_t* PlainOffsets() const {
    return wraps_.empty() && damaged_.empty() ? low_ : nullptr;
  }
  void Prefetch(uint64_t record) const { __builtin_prefetch(low_ + 4 * record); }

  // The first record that starts at or after `offset`, or records().
  uint64_t FirstFrom(uint64_t offset) const;

  // Cuts the file into blocks of about `bytes`: the first record of each, and then records().
  std::vector<uint64_t> BlockStarts(uint64_t bytes) const;

 private:
  bool OffsetsRise() const;

  Buffer stored_;
  size_t size_ = 0;
  Bytes stamp_;
  uint64_t records_ = 0;
  const uint8_t* low_ = nullptr;  // The low 32 bits of each offset.
  std::vector<uint64_t> wraps_;   // For each multiple of 2^32, the first entry at or past it.
  std::vector<DamagedRecord> damaged_;
};

}  // namespace fastrec
