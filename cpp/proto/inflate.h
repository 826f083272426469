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

 private:
  struct Stream;

  Pool& pool_;
  std::unique_ptr<Stream> stream_;
  GrowingBuffer list_;
};

}  // namespace fastrec
