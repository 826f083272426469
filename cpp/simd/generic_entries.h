// The kernels for an EntryGroup, written once for every CPU. A kernel file defines FASTREC_TARGET
// and includes this. `Cpu::Words` holds a 64-bit word for each of one or more records.
// `Cpu::Gather(at, offset, first, second)` loads two words from that far past each address, and
// `Cpu::IsZero(words)` tests them all.
#pragma once

#include "simd/entries.h"
#include "simd/varint.h"

namespace fastrec {

// A kernel file derives its own type from this. Otherwise the linker would merge the kernels that
// two files compile for different instruction sets.
struct OneRecord {
  using Words = uint64_t;

  static void Gather(const uint64_t* at, size_t offset, Words& first, Words& second) {
    first = Load<uint64_t>(reinterpret_cast<const uint8_t*>(*at + offset));
    second = Load<uint64_t>(reinterpret_cast<const uint8_t*>(*at + offset + 8));
  }
  static bool IsZero(Words words) { return words == 0; }
};

template <class Cpu>
struct EntryKernels {
  using Words = typename Cpu::Words;
  static constexpr size_t kLanes = sizeof(Words) / 8;

  FASTREC_TARGET static Words Get(const uint64_t* from) {
    Words words;
    std::memcpy(&words, from, sizeof words);
    return words;
  }
  FASTREC_TARGET static void Put(void* to, Words words) { std::memcpy(to, &words, sizeof words); }

  FASTREC_TARGET static bool StepOver(const EntryPattern& __restrict pattern,
                                      EntryGroup& __restrict group) {
    const uint64_t key_size = pattern.key_size;
    Words wrong{}, first, second, tail, values;
    // What the loop below leaves out of a long key.
    for (size_t word = 2; 8 * word < 4 + key_size; word += 2) {
      for (size_t i = 0; i < group.count; i += kLanes) {
        Cpu::Gather(group.at + i, 8 * word, first, second);
        wrong |= (first ^ pattern.head[word]) & pattern.head_mask[word];
        wrong |= (second ^ pattern.head[word + 1]) & pattern.head_mask[word + 1];
      }
    }
    for (size_t i = 0; i < group.count; i += kLanes) {
      Cpu::Gather(group.at + i, 0, first, second);
      Cpu::Gather(group.at + i, key_size + 2, tail, values);
      // Each byte of a feature adds one to the entry's size, and each byte of values to the sizes
      // in bytes 3, 5 and 7 of the tail.
      const Words feature_size = tail >> 24 & 0xff, size = tail >> 56 & 0x7f;
      const Words next = Get(group.at + i) + feature_size + (key_size + 6);
      wrong |= (first ^ (pattern.head[0] + (feature_size << 8))) & pattern.head_mask[0];
      wrong |= (second ^ pattern.head[1]) & pattern.head_mask[1];
      wrong |= (tail ^ (pattern.tail + (size << 24 | size << 40 | size << 56))) & pattern.tail_mask;
      wrong |= (feature_size + (key_size + 4)) >> 7;  // The entry is under 128 bytes,
      wrong |= (Get(group.end + i) - next) >> 63;     // and ends within its record.
      Put(group.at + i, next);
      Put(group.value_bytes + i, size);
      Put(group.word + i, values);
    }
    return Cpu::IsZero(wrong);
  }

  FASTREC_TARGET static bool DecodeIntegers(const EntryGroup& __restrict group, uint8_t* out) {
    Words wrong{};
    for (size_t i = 0; i < group.count; i += kLanes) {
      // Each byte of the value but the last must continue, so flipping those bits clears them all.
      const Words size = Get(group.value_bytes + i), spare = -(size << 3) & 63;
      Words word = ((Get(group.word + i) << spare) ^ (kTopBits >> 8)) >> spare;
      wrong |= (word & kTopBits) | ((size - 1) >> 3);
      word -= word >> 1 & 0x3f803f803f803f80;  // As in SqueezeVarint.
      word = (word & 0x00003fff00003fff) | (word >> 2 & 0x0fffc0000fffc000);
      Put(out + 8 * i, (word & 0xffffffff) | word >> 32 << 28);
    }
    return Cpu::IsZero(wrong);
  }
};

}  // namespace fastrec
