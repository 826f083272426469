// CRC-32C, written once for every CPU. A kernel file defines FASTREC_TARGET (its function
// attribute) and includes this; `Cpu::Crc(state, word)` adds 1, 2, 4 or 8 bytes to the register.
#pragma once

#include "simd/crc_math.h"
#include "simd/kernels.h"

namespace fastrec {

template <class Cpu>
FASTREC_TARGET inline uint32_t CrcSerial(uint32_t state, const uint8_t* data, size_t size) {
  for (; size >= 8; size -= 8, data += 8) state = Cpu::Crc(state, Load<uint64_t>(data));
  if (size & 4) state = Cpu::Crc(state, Load<uint32_t>(data));
  if (size & 2) state = Cpu::Crc(state, Load<uint16_t>(data + (size & 4)));
  if (size & 1) state = Cpu::Crc(state, data[size - 1]);
  return state;
}

// The CRC instruction takes three cycles but can start every cycle, so three independent CRCs
// keep it busy. Consumes as many groups of three parts as there are. A CRC is linear, so that of A
// then B is that of A shifted past B's length, XOR that of B from a zero register.
template <class Cpu, size_t kPart>
FASTREC_TARGET inline uint32_t CrcThreeWay(uint32_t state, const uint8_t*& data, size_t& size) {
  for (; size >= 3 * kPart; size -= 3 * kPart, data += 3 * kPart) {
    uint32_t second = 0, third = 0;
    for (size_t at = 0; at < kPart; at += 8) {
      state = Cpu::Crc(state, Load<uint64_t>(data + at));
      second = Cpu::Crc(second, Load<uint64_t>(data + kPart + at));
      third = Cpu::Crc(third, Load<uint64_t>(data + 2 * kPart + at));
    }
    state = kCrcShift<kPart>(kCrcShift<kPart>(state) ^ second) ^ third;
  }
  return state;
}

template <class Cpu>
FASTREC_TARGET uint32_t ExtendCrc(uint32_t crc, const uint8_t* data, size_t size) {
  uint32_t state = CrcThreeWay<Cpu, 1024>(~crc, data, size);
  state = CrcThreeWay<Cpu, 96>(state, data, size);
  return ~CrcSerial<Cpu>(state, data, size);
}

template <class Cpu, auto kExtendLong = ExtendCrc<Cpu>>
FASTREC_TARGET bool CheckRecord(const uint8_t* header, size_t size) {
  const uint8_t* payload = header + 12;
  const uint32_t of_length = ~Cpu::Crc(~0u, Load<uint64_t>(header));
  const uint32_t of_payload =
      size < 256 ? ~CrcSerial<Cpu>(~0u, payload, size) : kExtendLong(0, payload, size);
  return MaskCrc(of_length) == Load<uint32_t>(header + 8) &&
         MaskCrc(of_payload) == Load<uint32_t>(payload + size);
}

}  // namespace fastrec
