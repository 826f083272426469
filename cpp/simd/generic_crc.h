// CRC-32C, written once for every CPU. A kernel file defines FASTREC_TARGET (its function
// attribute) and includes this; `Cpu::Crc(state, word)` adds 1, 2, 4 or 8 bytes to the register.
//
// A CRC takes its words from an *input*, which leaves them in place or copies them on the way.
#pragma once

#include "simd/crc_math.h"
#include "simd/kernels.h"

namespace fastrec {

struct InPlace {
  template <class Word>
  Word Take(size_t at) const {
    return Load<Word>(from + at);
  }
  void Prefetch(size_t) const {}
  void Advance(size_t size) { from += size; }

  const uint8_t* from;
};

// Each word is loaded once, so the CRC is that of the copy even if the original is being rewritten.
struct Copying {
  template <class Word>
  Word Take(size_t at) const {
    const auto word = Load<Word>(from + at);
    Store(to + at, word);
    return word;
  }
  // Call for each cache line. The CPU's own prefetching stops at the end of every page.
  void Prefetch(size_t at) const {
    __builtin_prefetch(reinterpret_cast<const void*>(coming + at), 0, 2);
  }
  void Advance(size_t size) { from += size, to += size, coming += size; }

  const uint8_t* from;
  uint8_t* to;
  uintptr_t coming;
};

template <class Cpu, class Input>
FASTREC_TARGET inline uint32_t CrcSerial(uint32_t state, Input input, size_t size) {
  for (size_t at = 0; at < size; at += kCacheLine) input.Prefetch(at);
  for (; size >= 8; size -= 8, input.Advance(8)) {
    state = Cpu::Crc(state, input.template Take<uint64_t>(0));
  }
  if (size & 4) state = Cpu::Crc(state, input.template Take<uint32_t>(0));
  if (size & 2) state = Cpu::Crc(state, input.template Take<uint16_t>(size & 4));
  if (size & 1) state = Cpu::Crc(state, input.template Take<uint8_t>(size - 1));
  return state;
}

// The CRC instruction takes three cycles but can start every cycle, so three independent CRCs
// keep it busy. Consumes as many groups of three parts as there are. A CRC is linear, so that of A
// then B is that of A shifted past B's length, XOR that of B from a zero register.
template <class Cpu, size_t kPart, class Input>
FASTREC_TARGET inline uint32_t CrcThreeWay(uint32_t state, Input& input, size_t& size) {
  for (; size >= 3 * kPart; size -= 3 * kPart, input.Advance(3 * kPart)) {
    uint32_t second = 0, third = 0;
    for (size_t pair = 0; pair < kPart; pair += 16) {
      input.Prefetch(3 * pair);
      for (const size_t at : {pair, pair + 8}) {
        state = Cpu::Crc(state, input.template Take<uint64_t>(at));
        second = Cpu::Crc(second, input.template Take<uint64_t>(kPart + at));
        third = Cpu::Crc(third, input.template Take<uint64_t>(2 * kPart + at));
      }
    }
    state = kCrcShift<kPart>(kCrcShift<kPart>(state) ^ second) ^ third;
  }
  return state;
}

template <class Cpu>
struct ThreeWay {
  template <class Input>
  FASTREC_TARGET static uint32_t Extend(uint32_t state, Input input, size_t size) {
    state = CrcThreeWay<Cpu, 1024>(state, input, size);
    state = CrcThreeWay<Cpu, 96>(state, input, size);
    return CrcSerial<Cpu>(state, input, size);
  }
};

// The CRC kernels of a CPU. `Long::Extend(state, input, size)` takes over from 256 bytes.
template <class Cpu, class Long = ThreeWay<Cpu>>
struct CrcKernels {
  template <class Input>
  [[gnu::always_inline]] FASTREC_TARGET static uint32_t Extend(uint32_t crc, Input input,
                                                               size_t size) {
    return ~(size < 256 ? CrcSerial<Cpu>(~crc, input, size) : Long::Extend(~crc, input, size));
  }

  template <class Input>
  [[gnu::always_inline]] FASTREC_TARGET static bool IsSound(Input input, size_t size) {
    const auto length = input.template Take<uint64_t>(0);
    const auto of_length = input.template Take<uint32_t>(8);
    input.Prefetch(0);
    input.Advance(12);
    input.Prefetch(size + 3);
    const uint32_t crc = Extend(0, input, size);
    const auto of_payload = input.template Take<uint32_t>(size);
    return length == size && MaskCrc(~Cpu::Crc(~0u, length)) == of_length &&
           MaskCrc(crc) == of_payload;
  }

  FASTREC_TARGET static uint32_t ExtendCrc(uint32_t crc, const uint8_t* data, size_t size) {
    return Extend(crc, InPlace{data}, size);
  }
  FASTREC_TARGET static bool CheckRecord(const uint8_t* header, size_t size) {
    return IsSound(InPlace{header}, size);
  }
  FASTREC_TARGET static uint32_t CopyCrc(uint32_t crc, const uint8_t* from, size_t size,
                                         uint8_t* to) {
    return Extend(crc, Copying{from, to, Ahead(from)}, size);
  }
  FASTREC_TARGET static bool CopyRecord(const uint8_t* header, size_t size, uint8_t* to,
                                        uintptr_t coming) {
    return IsSound(Copying{header, to, coming}, size);
  }
};

}  // namespace fastrec
