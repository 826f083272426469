// CRC-32C, written once for every CPU. A kernel file defines FASTREC_TARGET (its function
// attribute) and includes this; `Cpu::Crc(state, word)` feeds the register 1, 2, 4 or 8 bytes.
#pragma once

#include "simd/crc_math.h"
#include "simd/kernels.h"

namespace fastrec {

template <class Cpu>
FASTREC_TARGET inline uint32_t CrcOneStream(uint32_t state, const uint8_t* data, size_t size) {
  for (; size >= 8; size -= 8, data += 8) state = Cpu::Crc(state, Load<uint64_t>(data));
  if (size & 4) state = Cpu::Crc(state, Load<uint32_t>(data));
  if (size & 2) state = Cpu::Crc(state, Load<uint16_t>(data + (size & 4)));
  if (size & 1) state = Cpu::Crc(state, data[size - 1]);
  return state;
}

// The CRC instruction takes three cycles but can start every cycle, so three independent streams
// keep it busy. Consumes as many groups of three blocks as there are.
template <class Cpu, size_t kBlock>
FASTREC_TARGET inline uint32_t CrcThreeStreams(uint32_t state, const uint8_t*& data, size_t& size) {
  for (; size >= 3 * kBlock; size -= 3 * kBlock, data += 3 * kBlock) {
    uint32_t second = 0, third = 0;
    for (size_t at = 0; at < kBlock; at += 8) {
      state = Cpu::Crc(state, Load<uint64_t>(data + at));
      second = Cpu::Crc(second, Load<uint64_t>(data + kBlock + at));
      third = Cpu::Crc(third, Load<uint64_t>(data + 2 * kBlock + at));
    }
    state = kCrcShift<kBlock>(kCrcShift<kBlock>(state) ^ second) ^ third;
  }
  return state;
}

template <class Cpu>
FASTREC_TARGET uint32_t ExtendCrc(uint32_t crc, const uint8_t* data, size_t size) {
  uint32_t state = CrcThreeStreams<Cpu, 1024>(~crc, data, size);
  state = CrcThreeStreams<Cpu, 96>(state, data, size);
  return ~CrcOneStream<Cpu>(state, data, size);
}

template <class Cpu, auto kExtendLong = ExtendCrc<Cpu>>
FASTREC_TARGET bool CheckRecord(const uint8_t* header, size_t size) {
  const uint8_t* payload = header + 12;
  const uint32_t of_length = ~Cpu::Crc(~0u, Load<uint64_t>(header));
  const uint32_t of_payload =
      size < 256 ? ~CrcOneStream<Cpu>(~0u, payload, size) : kExtendLong(0, payload, size);
  return MaskCrc(of_length) == Load<uint32_t>(header + 8) &&
         MaskCrc(of_payload) == Load<uint32_t>(payload + size);
}

}  // namespace fastrec
