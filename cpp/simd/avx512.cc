// Kernels for Intel Ice Lake, AMD Zen 4 and later.
#include "simd/kernels.h"

#ifdef __x86_64__
#define FASTREC_TARGET   \
  __attribute__((target( \
      "sse4.2,popcnt,lzcnt,prfchw,bmi,bmi2,avx512f,avx512bw,avx512vbmi,avx512vbmi2,vpclmulqdq")))
#ifndef __clang__  // GCC 12 warns about the undefined vectors in its own headers.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <algorithm>

#include "simd/generic_crc.h"
#include "simd/generic_entries.h"
#include "simd/varint.h"
#include "simd/x86_crc.h"

namespace fastrec {
namespace {

// A CRC is a remainder of polynomials, so 16 bytes may be replaced by zeros if their product with
// x^(8 * kDistance) is XORed into the bytes kDistance further on. This does so for each 16-byte
// lane of `sum`, where `there` holds those later bytes.
//
// Each half of a lane is multiplied by its own power, reduced to 32 bits. The first half lies 64
// bits further back, and a carry-less product of these reflected operands is x^33 too high. So for
// 64 bytes the powers are x^543 and x^479. 0x96 is the truth table of a ^ b ^ c.
template <size_t kDistance>
FASTREC_TARGET inline __m512i Fold(__m512i sum, __m512i there) {
  constexpr long long kFirst = PowerOfX(8 * kDistance + 64 - 33);
  constexpr long long kSecond = PowerOfX(8 * kDistance - 33);
  const __m512i factors = _mm512_set4_epi64(kSecond, kFirst, kSecond, kFirst);
  return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(sum, factors, 0x00),
                                   _mm512_clmulepi64_epi128(sum, factors, 0x11), there, 0x96);
}

// An input that stores past the cache, which spares reading the lines that it overwrites.
struct Streaming : Copying {};
constexpr size_t kLeastStreamed = 32 << 10;  // A batch of such values outgrows a core's cache.

template <class Input>
FASTREC_TARGET inline __m512i TakeLine(const Input& input, size_t at) {
  input.Prefetch(at);
  const __m512i line = _mm512_loadu_si512(input.from + at);
  if constexpr (std::is_same_v<Input, Copying>) _mm512_storeu_si512(input.to + at, line);
  if constexpr (std::is_same_v<Input, Streaming>) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(input.to + at), line);
  }
  return line;
}

struct Folding {
  template <class Input>
  FASTREC_TARGET static uint32_t Extend(uint32_t state, Input input, size_t size) {
    __m512i sums[4];
    for (size_t i = 0; i < 4; ++i) sums[i] = TakeLine(input, 64 * i);
    sums[0] = _mm512_xor_si512(sums[0], _mm512_maskz_set1_epi32(1, static_cast<int>(state)));
    for (input.Advance(256), size -= 256; size >= 256; input.Advance(256), size -= 256) {
      for (size_t i = 0; i < 4; ++i) sums[i] = Fold<256>(sums[i], TakeLine(input, 64 * i));
    }
    __m512i sum = Fold<64>(Fold<128>(sums[0], sums[2]), Fold<128>(sums[1], sums[3]));
    for (; size >= 64; input.Advance(64), size -= 64) sum = Fold<64>(sum, TakeLine(input, 0));

    alignas(64) uint8_t folded[64];
    _mm512_store_si512(folded, sum);
    return CrcSerial<X86Crc>(CrcSerial<X86Crc>(0, InPlace{folded}, 64), input, size);
  }
};

FASTREC_TARGET uint32_t CopyCrc(uint32_t crc, const uint8_t* from, size_t size, uint8_t* to) {
  Copying input{from, to, Ahead(from)};
  if (size < kLeastStreamed) return CrcKernels<X86Crc, Folding>::Extend(crc, input, size);
  const size_t head = -reinterpret_cast<uintptr_t>(to) % 64;
  uint32_t state = CrcSerial<X86Crc>(~crc, input, head);
  input.Advance(head);
  state = Folding::Extend(state, Streaming{input}, size - head);
  _mm_sfence();
  return ~state;
}

// The byte offsets 0 to 63.
FASTREC_TARGET inline __m512i Offsets() {
  return _mm512_set_epi64(0x3f3e3d3c3b3a3938, 0x3736353433323130, 0x2f2e2d2c2b2a2928,
                          0x2726252423222120, 0x1f1e1d1c1b1a1918, 0x1716151413121110,
                          0x0f0e0d0c0b0a0908, 0x0706050403020100);
}

// Makes each 32-bit lane the number whose 7-bit digits, lowest first, are the bytes of `digits` at
// that lane's `offsets`, leaving out offsets past `lasts`. Digits 2c 02 give 44 + 128 * 2 = 300.
FASTREC_TARGET inline __m512i GatherFours(__m512i digits, __m512i offsets, __m512i lasts) {
  __m512i lanes =
      _mm512_maskz_permutexvar_epi8(_mm512_cmple_epu8_mask(offsets, lasts), offsets, digits);
  lanes = _mm512_maddubs_epi16(_mm512_set1_epi16(static_cast<short>(0x8001)), lanes);  // a + 128 b
  return _mm512_madd_epi16(lanes, _mm512_set1_epi32(0x40000001));  // a + 16384 b
}

// The same for 64-bit lanes.
FASTREC_TARGET inline __m512i Gather(__m512i digits, __m512i offsets, __m512i lasts) {
  const __m512i lanes = GatherFours(digits, offsets, lasts);
  // Closes the 4-bit gap between the two 28-bit halves. 0xca is the truth table of a ? b : c.
  return _mm512_ternarylogic_epi64(_mm512_set1_epi64(0xfffffff), lanes, _mm512_srli_epi64(lanes, 4),
                                   0xca);
}

// Decodes varints of up to four bytes, such as tokens, sixteen to a vector, and moves past them.
// Its windows of 64 bytes overlap by four, so that none has to wait to hear where it starts.
FASTREC_TARGET inline size_t DecodeShortVarints(const uint8_t*& data, size_t& size, int64_t* out,
                                                size_t capacity) {
  const __m512i in_lane = _mm512_and_si512(Offsets(), _mm512_set1_epi8(3));
  const __m512i lane = _mm512_and_si512(_mm512_srli_epi32(Offsets(), 2), _mm512_set1_epi8(15));
  size_t count = 0;
  int done = 0;  // The window's bytes that the one before has decoded.
  for (; size >= 64 && capacity - count >= 64; data += 60, size -= 60) {
    const __m512i bytes = _mm512_loadu_si512(data);
    const uint64_t more = _mm512_movepi8_mask(bytes), two_more = more & more >> 1;
    if (two_more & two_more >> 2) break;
    const uint64_t ends = ~more >> done << done;
    const __m512i digits = _mm512_and_si512(bytes, _mm512_set1_epi8(0x7f));
    const __m512i firsts = _mm512_maskz_compress_epi8(ends << 1 | uint64_t{1} << done, Offsets());
    const __m512i lasts = _mm512_maskz_compress_epi8(ends, Offsets());
    const auto found = static_cast<size_t>(_mm_popcnt_u64(ends));
    __m512i which = lane;
    // Three are done in any case, which costs less than to guess wrong whether there are two.
    for (size_t i = 0; i < std::max<size_t>(found, 48); i += 16) {
      const __m512i offsets = _mm512_add_epi8(_mm512_permutexvar_epi8(which, firsts), in_lane);
      const __m512i values = GatherFours(digits, offsets, _mm512_permutexvar_epi8(which, lasts));
      int64_t* const to = out + count + i;
      __builtin_prefetch(to + 256, 1);
      __builtin_prefetch(to + 264, 1);
      _mm512_storeu_si512(to, _mm512_cvtepu32_epi64(_mm512_castsi512_si256(values)));
      _mm512_storeu_si512(to + 8, _mm512_cvtepu32_epi64(_mm512_extracti64x4_epi64(values, 1)));
      which = _mm512_add_epi8(which, _mm512_set1_epi8(16));
    }
    count += found;
    done = 4 - std::countl_zero(ends);
  }
  data += done;
  size -= static_cast<size_t>(done);
  return count;
}

// Takes 64 bytes at a time, lists where each varint in them starts and ends, and decodes eight
// at once. For 05 | ac 02 | 07, `more` is 0b0010 and `ends` 0b1101, so `firsts` begins 0, 1, 3 and
// `lasts` 0, 2, 3.
FASTREC_TARGET size_t DecodeVarints(const uint8_t* data, size_t size, int64_t* out,
                                    size_t capacity) {
  const __m512i eight = _mm512_set1_epi8(8);
  const __m512i in_lane = _mm512_and_si512(Offsets(), _mm512_set1_epi8(7));
  const __m512i lane = _mm512_and_si512(_mm512_srli_epi64(Offsets(), 3), _mm512_set1_epi8(7));
  size_t count = DecodeShortVarints(data, size, out, capacity);
  while (size != 0) {
    const __m512i bytes = _mm512_loadu_si512(data);
    const uint64_t inside = size < 64 ? (uint64_t{1} << size) - 1 : ~uint64_t{0};
    const uint64_t more = _mm512_movepi8_mask(bytes) & inside;
    const uint64_t ends = ~more & inside;
    // Bit i of these is set if 2, 4 or 8 bytes in a row continue from byte i. Ten are too many.
    const uint64_t two_more = more & more >> 1;
    const uint64_t four_more = two_more & two_more >> 2;
    const uint64_t eight_more = four_more & four_more >> 4;
    const auto found = static_cast<size_t>(_mm_popcnt_u64(ends));
    if (found == 0 || found > capacity - count || (eight_more & two_more >> 8)) return kBadVarints;

    const __m512i digits = _mm512_and_si512(bytes, _mm512_set1_epi8(0x7f));
    const __m512i firsts = _mm512_maskz_compress_epi8(ends << 1 | 1, Offsets());
    const __m512i lasts = _mm512_maskz_compress_epi8(ends, Offsets());
    __m512i which = lane;
    for (size_t i = 0; i < found; i += 8, which = _mm512_add_epi8(which, eight)) {
      const __m512i offsets = _mm512_add_epi8(_mm512_permutexvar_epi8(which, firsts), in_lane);
      const __m512i last = _mm512_permutexvar_epi8(which, lasts);
      __m512i values = Gather(digits, offsets, last);
      if (eight_more) {
        const __m512i high = Gather(digits, _mm512_add_epi8(offsets, eight), last);
        values = _mm512_or_si512(values, _mm512_slli_epi64(high, 56));
      }
      const auto wanted = static_cast<__mmask8>(_bzhi_u32(0xff, static_cast<unsigned>(found - i)));
      _mm512_mask_storeu_epi64(out + count + i, wanted, values);
    }
    const size_t used = 64 - static_cast<size_t>(std::countl_zero(ends));
    count += found;
    data += used;
    size -= used;
  }
  return count;
}

struct EightRecords {
  using Words [[gnu::vector_size(64)]] = uint64_t;

  // The CPU's own gather is slower, on some by far.
  FASTREC_TARGET static void Gather(const uint64_t* at, size_t offset, Words& first,
                                    Words& second) {
    const __m512i even = EveryOther(at, offset), odd = EveryOther(at + 1, offset);
    first = (Words)_mm512_unpacklo_epi64(even, odd);
    second = (Words)_mm512_unpackhi_epi64(even, odd);
  }
  FASTREC_TARGET static __m512i EveryOther(const uint64_t* at, size_t offset) {
    __m512i lanes = _mm512_castsi128_si512(Lane(at[0] + offset));
    lanes = _mm512_inserti32x4(lanes, Lane(at[2] + offset), 1);
    lanes = _mm512_inserti32x4(lanes, Lane(at[4] + offset), 2);
    return _mm512_inserti32x4(lanes, Lane(at[6] + offset), 3);
  }
  FASTREC_TARGET static __m128i Lane(uint64_t address) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(address));
  }
  FASTREC_TARGET static bool IsZero(Words words) {
    return _mm512_test_epi64_mask((__m512i)words, (__m512i)words) == 0;
  }
};

}  // namespace

const Kernels* Avx512Kernels() {
  using Crc = CrcKernels<X86Crc, Folding>;
  using Entries = EntryKernels<EightRecords>;
  static constexpr Kernels kKernels{"avx512",          Crc::ExtendCrc,         Crc::CheckRecord,
                                    CopyCrc,           Crc::CopyRecord,        DecodeVarints,
                                    Entries::StepOver, Entries::DecodeIntegers};
  const bool supported = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("bmi2") &&
                         __builtin_cpu_supports("avx512vbmi") &&
                         __builtin_cpu_supports("avx512vbmi2") &&
                         __builtin_cpu_supports("vpclmulqdq");
  return supported ? &kKernels : nullptr;
}

}  // namespace fastrec
#else
const fastrec::Kernels* fastrec::Avx512Kernels() { return nullptr; }
#endif
