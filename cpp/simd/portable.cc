// The kernels in plain C++: the fallback, and the twin that the others are tested against.
#define FASTREC_TARGET
#include "simd/generic_crc.h"
#include "simd/generic_entries.h"
#include "simd/varint.h"

namespace fastrec {
namespace {

struct Portable : OneRecord {
  // Extending a CRC by n bytes is the same as XORing them into it and extending it by n zeros.
  template <class Word>
  static uint32_t Crc(uint32_t state, Word word) {
    return kCrcShift<sizeof word>(state ^ word);
  }
  static uint32_t Crc(uint32_t state, uint64_t word) {
    return kCrcShift<8>(state ^ static_cast<uint32_t>(word)) ^
           kCrcShift<4>(static_cast<uint32_t>(word >> 32));
  }
};

size_t DecodeVarints(const uint8_t* data, size_t size, int64_t* out, size_t capacity) {
  return DecodeVarintsSingly(data, data + size, out, 0, capacity);
}

}  // namespace

const Kernels* PortableKernels() {
  static constexpr Kernels kKernels =
      KernelsFrom<CrcKernels<Portable>, EntryKernels<Portable>>("portable", DecodeVarints);
  return &kKernels;
}

}  // namespace fastrec
