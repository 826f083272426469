// Kernels for Intel Haswell, AMD Zen and later: those of SSE 4.2, with vectors for entries.
#include "simd/kernels.h"

#ifdef __x86_64__
#define FASTREC_TARGET __attribute__((target("avx2")))
#include <immintrin.h>

#include "simd/generic_entries.h"

namespace fastrec {
namespace {

struct FourRecords {
  using Words [[gnu::vector_size(32)]] = uint64_t;

  FASTREC_TARGET static void Gather(const uint64_t* at, size_t offset, Words& first,
                                    Words& second) {
    const __m256i even = EveryOther(at, offset), odd = EveryOther(at + 1, offset);
    first = (Words)_mm256_unpacklo_epi64(even, odd);
    second = (Words)_mm256_unpackhi_epi64(even, odd);
  }
  FASTREC_TARGET static __m256i EveryOther(const uint64_t* at, size_t offset) {
    return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(at[2] + offset),
                               reinterpret_cast<const __m128i*>(at[0] + offset));
  }
  FASTREC_TARGET static bool IsZero(Words words) {
    return _mm256_testz_si256((__m256i)words, (__m256i)words);
  }
};

Kernels Widened(Kernels kernels) {
  kernels.name = "avx2";
  kernels.step_over_entries = EntryKernels<FourRecords>::StepOver;
  kernels.decode_group_integers = EntryKernels<FourRecords>::DecodeIntegers;
  return kernels;
}

}  // namespace

const Kernels* Avx2Kernels() {
  if (!Sse42Kernels() || !__builtin_cpu_supports("avx2")) return nullptr;
  static const Kernels kernels = Widened(*Sse42Kernels());
  return &kernels;
}

}  // namespace fastrec
#else
const fastrec::Kernels* fastrec::Avx2Kernels() { return nullptr; }
#endif
