// Features of under 128 bytes, in the canonical encoding:
//   <kind's tag> <size + 2> 0a <size> <packed values>
// One comparison checks all four bytes. Each function stores exactly `count` values, or returns
// false for the general code to deal with the Feature, perhaps having stored some.
#pragma once

#include "proto/example.h"
#include "simd/varint.h"

namespace fastrec {

// An empty Int64List starts 1a 02 0a 00, and each byte of values adds one to both sizes. So 300, in
// 1a 04 0a 02 ac 02, must start with the word 0x000a021a + 2 * 0x01000100 = 0x020a041a.
[[gnu::always_inline]] inline bool IsShortList(Bytes feature, Kind kind) {
  const uint64_t empty = 0x000a0200 | DelimitedTag(static_cast<unsigned>(kind));
  return Load<uint32_t>(feature.data) == empty + (feature.size - 4) * 0x01000100;
}

[[gnu::always_inline]] inline bool StoreShortFloats(Bytes feature, size_t count, uint8_t* out) {
  if (feature.size != 4 + 4 * count || !IsShortList(feature, Kind::kFloat)) return false;
  if (count == 1) [[likely]] {
    std::memcpy(out, feature.data + 4, 4);
  } else {
    // Volatile keeps the compiler from calling memcpy for these few bytes.
    auto* words = reinterpret_cast<volatile uint32_t*>(out);
    for (size_t i = 0; i < count; ++i) words[i] = Load<uint32_t>(feature.data + 4 + 4 * i);
  }
  return true;
}

// Stores `count` packed varints, and returns whether there are just that many. They must lie in
// their Feature, as up to 3 bytes before them are loaded.
[[gnu::always_inline]] inline bool StoreShortVarints(Bytes packed, size_t count, uint8_t* out) {
  auto* values = reinterpret_cast<int64_t*>(out);
  const size_t bytes = packed.size;
  if (count != 1) {
    if (bytes != count) {
      return DecodeVarintsSingly(packed.data, packed.end(), values, 0, count) == count;
    }
    uint8_t all = 0;  // Each value must then be one byte.
    for (size_t i = 0; i < count; ++i) {
      values[i] = packed.data[i];
      all |= packed.data[i];
      asm("" : "+r"(all));  // Keeps the compiler from preparing vectors for so few.
    }
    return all < 0x80;
  }
  if (bytes - 1 < 4) [[likely]] {
    // The Feature's last four bytes end with the value, whose bytes but the last must continue. So
    // for ac 02 the word 0x02ac020a is flipped to 0x022c828a, and shifted to 0x022c.
    uint32_t word = (Load<uint32_t>(packed.end() - 4) ^ 0x00808080) >> (32 - 8 * bytes);
    if (word & 0x80808080) return false;
    word -= (word >> 1) & 0x3f803f80;  // As in SqueezeVarint.
    *values = (word & 0xffff) + (word >> 16 << 14);
    return true;
  }
  uint64_t value;
  const size_t size = DecodeVarint(packed.data, value);
  *values = static_cast<int64_t>(value);
  return size == bytes && size != 0;
}

[[gnu::always_inline]] inline bool StoreShortIntegers(Bytes feature, size_t count, uint8_t* out) {
  return IsShortList(feature, Kind::kInt64) &&
         StoreShortVarints({feature.data + 4, feature.size - 4}, count, out);
}

[[gnu::always_inline]] inline bool StoreShortString(Bytes feature, Arena& strings, uint8_t* out) {
  if (!IsShortList(feature, Kind::kBytes)) return false;
  const size_t size = feature.size - 4;
  const uint8_t* kept = strings.TryKeep({feature.data + 4, size});
  Store(out, Bytes{kept, size});
  return kept != nullptr;
}

}  // namespace fastrec
