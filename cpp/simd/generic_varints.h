// Packed varints on 128-bit vectors, four at a time, written once for SSE and NEON. A kernel file
// defines FASTREC_TARGET and includes this. Its `Cpu` supplies:
//   Continuations(data)             the top bits of 64 bytes, as one word
//   DecodeFour(data, shuffle, out)  spreads four varints over 32-bit lanes and stores their values
#pragma once

#include <array>

#include "simd/varint.h"

namespace fastrec {

// What the top bits of 12 bytes say about the four varints that start there, if each has at most
// four bytes. For 05 | ac 02 | 07 | 81 01 the top bits, last byte first, end in 010010. Their Quad
// has 6 bytes and the shuffle 0b01'00'01'00, which moves bytes 0, 1-2, 3 and 4-5 to a lane each.
struct VarintQuads {
  struct Quad {
    uint8_t bytes;    // Their total size, or 0 if one is longer or they pass the 12 bytes.
    uint8_t shuffle;  // Two bits for each one's size less one.
  };
  std::array<Quad, 4096> quads{};
  std::array<std::array<uint8_t, 16>, 256> shuffles{};

  constexpr VarintQuads() {
    for (unsigned sizes = 0; sizes < 256; ++sizes) {
      unsigned bytes = 0, top_bits = 0;
      for (unsigned lane = 0; lane < 4; ++lane) {
        const unsigned last = (sizes >> (2 * lane)) & 3;
        for (unsigned i = 0; i < 4; ++i) {
          shuffles[sizes][4 * lane + i] = static_cast<uint8_t>(i <= last ? bytes + i : 0xff);
        }
        top_bits |= ((1u << last) - 1) << bytes;
        bytes += last + 1;
      }
      for (unsigned bits = top_bits; bytes <= 12 && bits < 4096; bits += 1u << bytes) {
        quads[bits] = {static_cast<uint8_t>(bytes), static_cast<uint8_t>(sizes)};
      }
    }
  }
};

inline constexpr VarintQuads kVarintQuads;

template <class Cpu>
FASTREC_TARGET size_t DecodeVarintsByFours(const uint8_t* data, size_t size, int64_t* out,
                                           size_t capacity) {
  const uint8_t* const end = data + size;
  size_t count = 0;
  while (end - data >= 12 && capacity - count >= 4) {
    // The last byte from which 12 bytes lie inside both the input and this word of top bits.
    const uint8_t* const last = end - data < 64 ? end - 12 : data + 52;
    uint64_t top_bits = Cpu::Continuations(data);
    while (data <= last && capacity - count >= 4) {
      const auto quad = kVarintQuads.quads[top_bits & 0xfff];
      size_t bytes = quad.bytes;
      if (bytes != 0) {
        Cpu::DecodeFour(data, kVarintQuads.shuffles[quad.shuffle].data(), out + count);
        count += 4;
      } else {
        uint64_t value;
        bytes = DecodeVarint(data, value);
        if (bytes == 0) return kBadVarints;
        out[count++] = static_cast<int64_t>(value);
      }
      data += bytes;
      top_bits >>= bytes;
    }
  }
  return DecodeVarintsSingly(data, end, out, count, capacity);
}

}  // namespace fastrec
