// Kernels for every x86-64 CPU since about 2010.
#include "simd/kernels.h"

#ifdef __x86_64__
#define FASTREC_TARGET __attribute__((target("sse4.2")))
#include "simd/generic_crc.h"
#include "simd/generic_entries.h"
#include "simd/generic_varints.h"
#include "simd/x86_crc.h"

namespace fastrec {
namespace {

struct Sse42 : X86Crc, OneRecord {
  FASTREC_TARGET static __m128i LoadVector(const uint8_t* data) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(data));
  }

  FASTREC_TARGET static uint64_t Continuations(const uint8_t* data) {
    uint64_t bits = 0;
    for (int at = 0; at < 64; at += 16) {
      bits |= static_cast<uint64_t>(_mm_movemask_epi8(LoadVector(data + at))) << at;
    }
    return bits;
  }

  FASTREC_TARGET static void DecodeFour(const uint8_t* data, const uint8_t* shuffle, int64_t* out) {
    __m128i lanes = _mm_shuffle_epi8(LoadVector(data), LoadVector(shuffle));
    lanes = _mm_and_si128(lanes, _mm_set1_epi8(0x7f));
    lanes = _mm_maddubs_epi16(_mm_set1_epi16(static_cast<short>(0x8001)), lanes);  // a + 128 b
    lanes = _mm_madd_epi16(lanes, _mm_set1_epi32(0x40000001));                     // a + 16384 b
    auto* pairs = reinterpret_cast<__m128i*>(out);
    _mm_storeu_si128(pairs, _mm_unpacklo_epi32(lanes, _mm_setzero_si128()));
    _mm_storeu_si128(pairs + 1, _mm_unpackhi_epi32(lanes, _mm_setzero_si128()));
  }
};

}  // namespace

const Kernels* Sse42Kernels() {
  static constexpr Kernels kKernels =
      KernelsFrom<CrcKernels<Sse42>, EntryKernels<Sse42>>("sse42", DecodeVarintsByFours<Sse42>);
  return __builtin_cpu_supports("sse4.2") ? &kKernels : nullptr;
}

}  // namespace fastrec
#else
const fastrec::Kernels* fastrec::Sse42Kernels() { return nullptr; }
#endif
