// Where a record's values lie, so that a few can be read without the rest.
//
// A map has a row for each list of the record: a Feature's values, or a feature list's timesteps.
// Those are the list's *units*. Each list is cut between units into *chunks* with checksums of
// their own. docs/dev/formats.md has the layout, which users store.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "proto/example.h"

namespace fastrec {

// A digest, which stands for the key in a map.
uint64_t ListId(Section section, std::string_view key);

struct MappedList {
  static constexpr uint32_t kTimesteps = 4;

  uint64_t id;
  // Of integers: the one that all are, if it is not negative. Of one string: its size. Else -1.
  int64_t detail;
  uint32_t offset;      // Of its first unit, in the payload.
  uint32_t count;       // Of its units.
  uint32_t chunks_end;  // Its chunks follow those of the list before. It may have none; see below.
  uint32_t kind;        // A Kind, or kTimesteps.

  bool is_delimited() const { return kind == kTimesteps || Kind(kind) == Kind::kBytes; }
};

struct Chunk {
  uint32_t end = 0;        // From the list's first byte.
  uint32_t units_end = 0;  // The units that end in it or before it.
  uint32_t crc = 0;

  // It also covers where the chunk stands, so a damaged map cannot put sound bytes in a wrong
  // place.
  uint32_t CrcOf(const Chunk& before, const uint8_t* bytes) const;
};

// The map of a record. Throws a Mismatch if that is no well-formed Example.
//
// A list that is not stored in the canonical way lies nowhere in the record, and gets no chunks.
// With `copies`, all lists are copied there, and the map is of that.
std::string MapValues(Bytes record, Pool& pool, GrowingBuffer* copies = nullptr);

// Moves `at` past some units of a list. Throws a Mismatch if they do not end by `end`.
void SkipUnits(const MappedList& list, const uint8_t*& at, const uint8_t* end, uint64_t count);

// Reads a map that may be damaged, and may change: it believes only what it has copied. Between
// reads of the map it holds nothing that needs destroying, so it can run in ReadMapped.
class ValueMap {
 public:
  // False if it is empty or damaged.
  bool Open(Bytes stored);

  std::span<const MappedList> lists() const { return lists_; }
  const MappedList* Find(uint64_t id) const;

  // Appends the chunk before those that hold a range of the list, and then those. `by` is
  // Chunk::units_end for a range of units, and Chunk::end for one of bytes. False if there are
  // none.
  bool AddChunks(const MappedList& list, uint32_t Chunk::* by, uint64_t first, uint64_t end,
                 std::vector<Chunk>& chunks) const;

  // Of all its units. 0 if it has no chunks.
  uint32_t BytesOf(const MappedList& list) const;

 private:
  uint32_t FirstChunk(const MappedList& list) const {
    return &list == lists_.data() ? 0 : (&list)[-1].chunks_end;
  }
  Chunk ChunkAt(uint64_t at) const { return Load<Chunk>(chunks_ + at * sizeof(Chunk)); }

  std::vector<MappedList> lists_;  // By id.
  const uint8_t* chunks_ = nullptr;
};

}  // namespace fastrec
