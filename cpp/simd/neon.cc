// Kernels for 64-bit Arm with the CRC extension.
#include "simd/kernels.h"

#ifdef __aarch64__
#include <arm_acle.h>
#include <arm_neon.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

// CMakeLists.txt enables the CRC extension for this file alone.
#define FASTREC_TARGET
#include "simd/generic_crc.h"
#include "simd/generic_entries.h"
#include "simd/generic_varints.h"

namespace fastrec {
namespace {

struct Neon {
  static uint32_t Crc(uint32_t state, uint8_t word) { return __crc32cb(state, word); }
  static uint32_t Crc(uint32_t state, uint16_t word) { return __crc32ch(state, word); }
  static uint32_t Crc(uint32_t state, uint32_t word) { return __crc32cw(state, word); }
  static uint32_t Crc(uint32_t state, uint64_t word) { return __crc32cd(state, word); }

  // Gives each byte's top bit a weight of its own, then adds neighbours until 8 bytes remain.
  // Top bits in bytes 0, 1 and 7 of a group of eight give 1 + 2 + 128 = 0x83.
  static uint64_t Continuations(const uint8_t* data) {
    const uint8x16_t weights = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    auto bits = [&](size_t at) {
      return vandq_u8(vcgeq_u8(vld1q_u8(data + at), vdupq_n_u8(0x80)), weights);
    };
    const uint8x16_t sums = vpaddq_u8(vpaddq_u8(bits(0), bits(16)), vpaddq_u8(bits(32), bits(48)));
    return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
  }

  static void DecodeFour(const uint8_t* data, const uint8_t* shuffle, int64_t* out) {
    const uint8x16_t digits =
        vandq_u8(vqtbl1q_u8(vld1q_u8(data), vld1q_u8(shuffle)), vdupq_n_u8(0x7f));
    const uint16x8_t pairs = vreinterpretq_u16_u8(digits);
    const uint32x4_t halves = vreinterpretq_u32_u16(vsliq_n_u16(pairs, vshrq_n_u16(pairs, 8), 7));
    const uint32x4_t values = vsliq_n_u32(halves, vshrq_n_u32(halves, 16), 14);
    vst1q_s64(out, vreinterpretq_s64_u64(vmovl_u32(vget_low_u32(values))));
    vst1q_s64(out + 2, vreinterpretq_s64_u64(vmovl_high_u32(values)));
  }
};

struct TwoRecords {
  using Words = uint64x2_t;

  static void Gather(const uint64_t* at, size_t offset, Words& first, Words& second) {
    const Words one = Lane(at[0] + offset), other = Lane(at[1] + offset);
    first = vzip1q_u64(one, other);
    second = vzip2q_u64(one, other);
  }
  static Words Lane(uint64_t address) {
    return vreinterpretq_u64_u8(vld1q_u8(reinterpret_cast<const uint8_t*>(address)));
  }
  static bool IsZero(Words words) { return (words[0] | words[1]) == 0; }
};

}  // namespace

const Kernels* NeonKernels() {
  static constexpr Kernels kKernels =
      KernelsFrom<CrcKernels<Neon>, EntryKernels<TwoRecords>>("neon", DecodeVarintsByFours<Neon>);
#ifdef __linux__
  if (!(getauxval(AT_HWCAP) & HWCAP_CRC32)) return nullptr;
#endif
  return &kKernels;
}

}  // namespace fastrec
#else
const fastrec::Kernels* fastrec::NeonKernels() { return nullptr; }
#endif
