// The CRC instruction of SSE4.2, for the x86 kernel files.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace fastrec {
namespace {  // Each kernel file compiles its own copy, for its own target.

struct X86Crc {
  FASTREC_TARGET static uint32_t Crc(uint32_t state, uint8_t word) {
    return _mm_crc32_u8(state, word);
  }
  FASTREC_TARGET static uint32_t Crc(uint32_t state, uint16_t word) {
    return _mm_crc32_u16(state, word);
  }
  FASTREC_TARGET static uint32_t Crc(uint32_t state, uint32_t word) {
    return _mm_crc32_u32(state, word);
  }
  FASTREC_TARGET static uint32_t Crc(uint32_t state, uint64_t word) {
    const uint64_t next = _mm_crc32_u64(state, word);
    if (next >> 32) __builtin_unreachable();  // Spares a zero extension between instructions.
    return static_cast<uint32_t>(next);
  }
};

}  // namespace
}  // namespace fastrec
