// Inflates a zlib stream (RFC 1950 and 1951) that is whole in memory, to a known size.
//
// zlib must be able to pause at any byte, which costs speed. libdeflate is quick, but takes some
// invalid streams that zlib refuses. This takes no stream that zlib refuses. It may decline an
// unusual valid one, so it can only be a fast path.
#pragma once

#include "base/bytes.h"

namespace fastrec {

inline uint32_t LoadBigEndian(const uint8_t* from) {
  return __builtin_bswap32(Load<uint32_t>(from));
}

// So many bytes past the input must be readable, and past the output writable.
inline constexpr size_t kInflateSlack = 32;

// Whether all of `stream` gave just `size` bytes, with the right checksum.
bool TryInflate(Bytes stream, uint8_t* out, size_t size);

}  // namespace fastrec
