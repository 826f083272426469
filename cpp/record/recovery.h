// Finds where records go on after damage.
//
// Every answer depends on the file's bytes alone, so every way of reading a file numbers its
// records alike. The one exception is ByteSource::lookahead. Two things pull against each other:
// no sound record may be passed over, and framed records inside a payload are not the file's.
#pragma once

#include <atomic>
#include <optional>

#include "io/byte_source.h"
#include "record/record.h"

namespace fastrec {

struct Cancelled {};  // Thrown once `cancelled` is set. Nobody is left to report it to.

// For one search. Each takes time in proportion to the bytes up to the next few damaged extents.
class Recovery {
 public:
  Recovery(ByteSource& source, Pool& pool, const std::atomic<bool>& cancelled);

  // Where reading goes on after the unsound header at `offset`: a later header, or the file's end.
  // May release the bytes before that.
  uint64_t AfterBadHeader(uint64_t offset);

  // For a record whose header says that it ends at `end`, and whose payload is bad or cut. If it
  // was torn, so that other records stand where the rest of it should be: the first of those.
  std::optional<uint64_t> AfterTear(uint64_t offset, uint64_t end);

  // Whether the record from `offset` to `end` is all there, and its payload's checksum matches.
  bool PayloadIsSound(uint64_t offset, uint64_t end);

 private:
  struct Extent {
    uint64_t begin, end;
  };

  std::optional<uint64_t> EndByChecksum(uint64_t offset);
  std::optional<Extent> NextSoundRecord(uint64_t from, uint64_t limit);
  std::optional<uint64_t> SoundRecordEnd(uint64_t offset);
  uint64_t EndOfChain(Extent first, uint64_t limit);
  bool LooksNested(Extent record, uint64_t outer_offset, uint64_t outer_end);

  std::optional<uint64_t> NextHeader(uint64_t offset, uint64_t limit);
  uint32_t ExtendCrc(uint32_t crc, uint64_t begin, uint64_t end);
  Bytes View(uint64_t offset, uint64_t least);

  ByteSource& source_;
  const std::atomic<bool>& cancelled_;
  Buffer window_;
  uint64_t begin_ = 0, end_ = 0;  // The bytes of the file that `window_` holds.
};

}  // namespace fastrec
