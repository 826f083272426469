// Cuts a row's *excerpt* out of a record: a small Example with just the values that the row needs.
// The decoder then reads that as it reads any record, so every spec works in a window.
#pragma once

#include <functional>

#include "plan/layout.h"
#include "proto/value_map.h"

namespace fastrec {

// One entry of an excerpt.
struct Cut {
  enum class Content {
    kWhole,      // The list as it is.
    kTimesteps,  // Its timesteps at the offsets.
    kPresence,   // The rest are integers: whether any of the lists has a unit,
    kLength,     // the record's length, or 0 if there are ids and no such list has a unit,
    kTimestep,   // the row's timestep,
    kInside,     // and whether each offset is inside the record.
  };

  Content content;
  std::string key;
  std::vector<uint64_t> ids;  // The list is the first of these that the record has.
  std::vector<int64_t> offsets{};
  bool wraps = false;  // An offset outside wraps around, or else takes the nearest timestep.

  // For kTimesteps. A feature list's units are timesteps, whatever these say.
  uint64_t width = 1;     // The units in a timestep.
  bool of_bytes = false;  // The list is one string, and its bytes are the units.
  uint64_t cell = 0;      // Unless 0, the entry is a feature list, with so many units in a Feature.
  uint64_t longest = kUnbounded;  // Later timesteps do not count.
  bool may_lack = false;          // With no units at all, each Feature is empty.

  bool copies_a_list() const {
    return content == Content::kWhole || content == Content::kTimesteps;
  }
};

// Not thread-safe.
class Excerpter {
 public:
  // Gives bytes of the payload. They lie in a Buffer, and are valid until the next call.
  using Reader = std::function<const uint8_t*(uint64_t offset, uint64_t size)>;

  explicit Excerpter(Pool& pool) : pool_(pool) {}

  // Works out what to read of a payload of that size. False if the map cannot tell. It can run in
  // ReadMapped. The cuts must stay until Write.
  bool Prepare(std::span<const Cut> cuts, Place place, Bytes map, uint64_t payload_size);

  // Calls visit(offset, size) for what Write will read.
  void ForEachRead(const std::function<void(uint64_t, uint64_t)>& visit) const;

  // Appends the excerpt. False, with nothing appended, if the bytes are not those that were mapped.
  bool Write(const Reader& read, GrowingBuffer& out);

  // Prepare and Write for a record in memory, with no map. False if it has another length.
  bool WriteFrom(Bytes record, std::span<const Cut> cuts, Place place, GrowingBuffer& out);

 private:
  // Some consecutive units of a list, and the chunks that hold them.
  struct Part {
    const MappedList* list;
    uint64_t first, count;
    size_t chunks_begin, chunks_end;  // The first is the one before them.
  };
  struct Found {
    const MappedList* list;
    size_t parts_end;
  };
  class Writer;

  bool AddTimesteps(const Cut& cut, const MappedList* list);
  bool AddPart(const MappedList& list, uint64_t first, uint64_t count, bool of_bytes);
  Bytes UnitsOf(const Part& part, bool of_bytes, const Reader& read);
  void WriteList(const Cut& cut, const MappedList& list, std::span<const Part> parts,
                 const Reader& read, Writer& writer);
  void WriteIntegers(const Cut& cut, Writer& writer) const;

  Pool& pool_;
  std::span<const Cut> cuts_;
  Place place_;
  uint64_t payload_size_ = 0;
  ValueMap map_;
  std::vector<Found> found_;  // For each cut.
  std::vector<Part> parts_;
  std::vector<Chunk> chunks_;
  size_t loaded_chunks_ = 0;  // The `chunks_begin` of what was read last, and that.
  const uint8_t* loaded_ = nullptr;
};

}  // namespace fastrec
