// FarmHash's Fingerprint64, by which TensorFlow puts strings into buckets. It never changes.
#pragma once

#include "base/bytes.h"

namespace fastrec {
namespace farm {

inline constexpr uint64_t kPrime0 = 0xc3a5c85c97cb3127, kPrime1 = 0xb492b66fbe98f273,
                          kPrime2 = 0x9ae16a3b2f90404f;

inline uint64_t Fold(uint64_t word) { return word ^ (word >> 47); }

// Two words into one.
inline uint64_t Merge(uint64_t first, uint64_t second, uint64_t factor) {
  return Fold((second ^ Fold((first ^ second) * factor)) * factor) * factor;
}

uint64_t OfOver16Bytes(Bytes text);

}  // namespace farm

// Reads nothing past the end of `text`.
[[gnu::always_inline]] inline uint64_t FarmHash(Bytes text) {
  using namespace farm;
  const uint64_t size = text.size, factor = kPrime2 + 2 * size;
  if (size > 16) return OfOver16Bytes(text);
  if (size >= 8) {
    const uint64_t head = Load<uint64_t>(text.data) + kPrime2,
                   tail = Load<uint64_t>(text.end() - 8);
    return Merge(std::rotr(tail, 37) * factor + head, (std::rotr(head, 25) + tail) * factor,
                 factor);
  }
  if (size >= 4) {
    return Merge(size + 8 * uint64_t{Load<uint32_t>(text.data)}, Load<uint32_t>(text.end() - 4),
                 factor);
  }
  if (size == 0) return kPrime2;
  const uint64_t front = text.data[0] + 256u * text.data[size / 2],
                 back = size + 4u * text.data[size - 1];
  return Fold((front * kPrime2) ^ (back * kPrime0)) * kPrime2;
}

}  // namespace fastrec
