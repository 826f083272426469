// The value maps of one file's records. They stay in their own file, which is mapped.
#pragma once

#include <optional>

#include "io/mapping.h"
#include "proto/value_map.h"

namespace fastrec {

// Immutable.
class ValueIndex {
 public:
  // `offsets` has where each record's map starts in the file, and then the file's size. They must
  // not fall. The descriptor may be closed afterwards.
  ValueIndex(int descriptor, std::vector<uint64_t> offsets);

  uint64_t records() const { return offsets_.size() - 1; }

  // Empty if the record was skipped. Read it within ReadMapped.
  Bytes MapOf(uint64_t record) const {
    return {data_ + offsets_.at(record), offsets_.at(record + 1) - offsets_[record]};
  }

  // For each record: its number of lists, or -1 if it was skipped. Then for each id, that list's
  // count and detail, or -1 and -1 if there is none. Gives nothing if a map is damaged.
  std::optional<std::vector<int64_t>> Describe(std::span<const uint64_t> ids) const;

 private:
  const std::vector<uint64_t> offsets_;
  Mapping mapping_;
  std::vector<uint8_t> loaded_;  // Where the system allows no more mappings.
  const uint8_t* data_;
};

}  // namespace fastrec
