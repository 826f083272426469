// Bytes values that are zlib streams.
#pragma once

#include <memory>

#include "proto/example.h"

namespace fastrec {

#ifdef FASTREC_ZLIB
inline constexpr bool kReadsZlib = true;
#else
inline constexpr bool kReadsZlib = false;
#endif

// Not thread-safe. It keeps its memory from one value to the next.
class Inflater {
 public:
  explicit Inflater(Pool& pool);
  ~Inflater();

  // A BytesList of the one inflated value, good until the next call. Throws a Mismatch unless the
  // value is exactly one sound stream of at most `limit` bytes.
  List Inflate(Bytes value, uint64_t limit);

  // Whether Inflate would succeed. Its checksum rules out a match by chance.
  bool Recognise(Bytes value, uint64_t limit) {
    // Nearly all other values fail the header: deflate with the usual window, and its check bits.
    return kReadsZlib && value.size >= 8 && value.data[0] == 0x78 &&
           (0x7800 + value.data[1]) % 31 == 0 && Inflates(value, limit);
  }

 private:
  struct Stream;

  Stream& Start(Bytes value);
  bool Inflates(Bytes value, uint64_t limit);  // Keeps nothing of what it inflates.

  Pool& pool_;
  std::unique_ptr<Stream> stream_;
  GrowingBuffer list_;
};

}  // namespace fastrec
