// The JPEG kernels for x86-64 CPUs since about 2013.
#include "simd/jpeg.h"

#ifdef __x86_64__
#include <immintrin.h>

#include "simd/generic_huffman.h"

#define FASTREC_TARGET __attribute__((target("avx2,bmi,bmi2,movbe")))
#define FASTREC_INLINE [[gnu::always_inline]] FASTREC_TARGET inline

namespace fastrec {
namespace {

template <size_t kCount>
FASTREC_TARGET void Find(const uint8_t* data, Lane* lanes, size_t steps) {
  FindBlocks<kCount>(data, lanes, steps);
}

FASTREC_TARGET void Read(const uint8_t* data, const AcTables& tables, const BlockToRead* wanted,
                         size_t count, Block* blocks) {
  ReadBlocks(data, tables, wanted, count, blocks);
}

FASTREC_INLINE __m128i Load128(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

FASTREC_INLINE __m256i Load256(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

FASTREC_INLINE void Store256(void* to, __m256i bytes) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), bytes);
}

FASTREC_INLINE void StoreHalves(void* low, void* high, __m256i bytes) {
  _mm256_storeu2_m128i(static_cast<__m128i*>(high), static_cast<__m128i*>(low), bytes);
}

// Each pair of 16-bit values times these two, and added up in 32 bits.
FASTREC_INLINE __m256i Weigh(__m256i pairs, int first, int second) {
  return _mm256_madd_epi16(pairs, _mm256_set1_epi32(second * 65536 + (first & 0xffff)));
}

// From four pairs of frequencies to eight samples, in each 32-bit lane.
template <int kShift>
FASTREC_INLINE void Transform(const __m256i (&pairs)[4], int32_t offset, __m256i (&out)[8]) {
  const __m256i start = _mm256_set1_epi32((2 * offset + 1) << (kShift - 1));
#pragma GCC unroll 2
  for (size_t outer = 0; outer < 2; ++outer) {
    const int16_t* weights = kCosines[outer];
    const __m256i flat = _mm256_add_epi32(start, Weigh(pairs[0], weights[0], weights[4]));
    const __m256i bent = Weigh(pairs[1], weights[2], weights[6]);
#pragma GCC unroll 2
    for (const size_t sample : {outer, 3 - outer}) {
      weights = kCosines[sample];
      const __m256i even = sample < 2 ? _mm256_add_epi32(flat, bent) : _mm256_sub_epi32(flat, bent);
      const __m256i odd = _mm256_add_epi32(Weigh(pairs[2], weights[1], weights[3]),
                                           Weigh(pairs[3], weights[5], weights[7]));
      out[sample] = _mm256_srai_epi32(_mm256_add_epi32(even, odd), kShift);
      out[7 - sample] = _mm256_srai_epi32(_mm256_sub_epi32(even, odd), kShift);
    }
  }
}

// Four columns of 32 bits, each with rows 0 to 3 and 4 to 7 in its halves, become rows of 4 bytes.
FASTREC_INLINE __m256i RowsOfFour(const __m256i* columns) {
  const __m256i transposed = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  const __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(columns[0], columns[1]),
                                            _mm256_packs_epi32(columns[2], columns[3]));
  return _mm256_shuffle_epi8(bytes, transposed);
}

// Gives the rows 0, 1, 4, 5 in `upper`, and 2, 3, 6, 7 in `lower`.
FASTREC_INLINE void TransformBlock(Block& block, const Block& quantisation, __m256i& largest,
                                   __m256i& upper, __m256i& lower) {
  __m256i pairs[4], results[8], rows[4];
#pragma GCC unroll 4
  for (size_t at = 0; at < 4; ++at) {
    pairs[at] = _mm256_mullo_epi16(Load256(&block[16 * at]), Load256(&quantisation[16 * at]));
    Store256(&block[16 * at], _mm256_setzero_si256());
  }
  Transform<kColumnShift>(pairs, 0, results);
#pragma GCC unroll 4
  for (size_t y = 0; y < 4; ++y) {
    // The four pairs of row y, and then those of row y + 4.
    rows[y] = _mm256_permute4x64_epi64(_mm256_packs_epi32(results[y], results[y + 4]), 0xd8);
    largest = _mm256_or_si256(largest, _mm256_abs_epi16(rows[y]));
  }
  const __m256i halves[] = {
      _mm256_unpacklo_epi32(rows[0], rows[1]), _mm256_unpacklo_epi32(rows[2], rows[3]),
      _mm256_unpackhi_epi32(rows[0], rows[1]), _mm256_unpackhi_epi32(rows[2], rows[3])};
#pragma GCC unroll 2
  for (size_t at = 0; at < 4; at += 2) {
    pairs[at] = _mm256_unpacklo_epi64(halves[at], halves[at + 1]);
    pairs[at + 1] = _mm256_unpackhi_epi64(halves[at], halves[at + 1]);
  }
  Transform<kRowShift>(pairs, 128, results);
  const __m256i left = RowsOfFour(results), right = RowsOfFour(results + 4);
  upper = _mm256_unpacklo_epi32(left, right);
  lower = _mm256_unpackhi_epi32(left, right);
}

FASTREC_TARGET bool InverseDct(Block* blocks, size_t count, const Block& quantisation,
                               Rows<uint8_t> out) {
  __m256i largest = _mm256_setzero_si256();
  for (Block* block = blocks; block != blocks + count; block += 2, out.data += 16) {
    __m256i left[2], right[2];
    TransformBlock(block[0], quantisation, largest, left[0], left[1]);
    TransformBlock(block[1], quantisation, largest, right[0], right[1]);
#pragma GCC unroll 2
    for (size_t at = 0; at < 2; ++at) {
      StoreHalves(out[2 * at], out[2 * at + 4], _mm256_unpacklo_epi64(left[at], right[at]));
      StoreHalves(out[2 * at + 1], out[2 * at + 5], _mm256_unpackhi_epi64(left[at], right[at]));
    }
  }
  return _mm256_testz_si256(largest, _mm256_set1_epi16(~kLargestColumnResult));
}

FASTREC_INLINE __m256i Thrice(__m256i words) {
  return _mm256_mullo_epi16(words, _mm256_set1_epi16(3));
}

FASTREC_INLINE __m256i BlendDown(const uint8_t* near, const uint8_t* far) {
  return _mm256_add_epi16(Thrice(_mm256_cvtepu8_epi16(Load128(near))),
                          _mm256_cvtepu8_epi16(Load128(far)));
}

FASTREC_TARGET void DoubleRow(const uint8_t* near, const uint8_t* far, size_t count,
                              std::array<uint8_t, 2> bias, uint8_t* out) {
  const __m256i left_bias = _mm256_set1_epi16(bias[0]), right_bias = _mm256_set1_epi16(bias[1]);
  for (size_t x = 0; x < count; x += 16) {
    const __m256i own = Thrice(BlendDown(near + x, far + x));
    const __m256i left = _mm256_add_epi16(BlendDown(near + x - 1, far + x - 1), left_bias);
    const __m256i right = _mm256_add_epi16(BlendDown(near + x + 1, far + x + 1), right_bias);
    const __m256i even = _mm256_srli_epi16(_mm256_add_epi16(own, left), 4);
    const __m256i odd = _mm256_srli_epi16(_mm256_add_epi16(own, right), 4);
    Store256(out + 2 * x, _mm256_or_si256(even, _mm256_slli_epi16(odd, 8)));
  }
}

// For 16 pixels. `blue` and `red` have been centred.
FASTREC_INLINE void Colours(__m256i light, __m256i blue, __m256i red, __m256i (&out)[3]) {
  const __m256i half = _mm256_set1_epi32(1 << 15);
  const __m256i low =
      _mm256_add_epi32(Weigh(_mm256_unpacklo_epi16(blue, red), kGreenOfCb, kGreenOfCr), half);
  const __m256i high =
      _mm256_add_epi32(Weigh(_mm256_unpackhi_epi16(blue, red), kGreenOfCb, kGreenOfCr), half);
  const __m256i green = _mm256_packs_epi32(_mm256_srai_epi32(low, 16), _mm256_srai_epi32(high, 16));
  out[0] = _mm256_add_epi16(_mm256_add_epi16(light, red),
                            _mm256_mulhrs_epi16(red, _mm256_set1_epi16(kRedOfCr)));
  out[1] = _mm256_add_epi16(_mm256_sub_epi16(light, red), green);
  out[2] = _mm256_add_epi16(_mm256_add_epi16(light, blue),
                            _mm256_mulhrs_epi16(blue, _mm256_set1_epi16(kBlueOfCb)));
}

// Which of a channel's 16 bytes goes to each of one third of 16 RGB pixels. -1 gives zero.
constexpr auto kInterleave = [] {
  std::array<std::array<std::array<int8_t, 32>, 3>, 3> shuffles{};
  for (size_t at = 0; at < 48; ++at) {
    for (size_t channel = 0; channel < 3; ++channel) {
      auto& shuffle = shuffles[at / 16][channel];
      shuffle[at % 16] = shuffle[at % 16 + 16] =
          at % 3 == channel ? static_cast<int8_t>(at / 3) : -1;
    }
  }
  return shuffles;
}();

FASTREC_TARGET void ToRgb(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, size_t count,
                          uint8_t* out) {
  const __m256i zero = _mm256_setzero_si256(), centre = _mm256_set1_epi16(128);
  for (size_t x = 0; x < count; x += 32, out += 96) {
    const __m256i light = Load256(y + x), blue = Load256(cb + x), red = Load256(cr + x);
    __m256i low[3], high[3];
    Colours(_mm256_unpacklo_epi8(light, zero),
            _mm256_sub_epi16(_mm256_unpacklo_epi8(blue, zero), centre),
            _mm256_sub_epi16(_mm256_unpacklo_epi8(red, zero), centre), low);
    Colours(_mm256_unpackhi_epi8(light, zero),
            _mm256_sub_epi16(_mm256_unpackhi_epi8(blue, zero), centre),
            _mm256_sub_epi16(_mm256_unpackhi_epi8(red, zero), centre), high);
#pragma GCC unroll 3
    for (size_t third = 0; third < 3; ++third) {
      __m256i bytes = zero;
#pragma GCC unroll 3
      for (size_t channel = 0; channel < 3; ++channel) {
        const __m256i samples = _mm256_packus_epi16(low[channel], high[channel]);
        const __m256i shuffle = Load256(kInterleave[third][channel].data());
        bytes = _mm256_or_si256(bytes, _mm256_shuffle_epi8(samples, shuffle));
      }
      StoreHalves(out + 16 * third, out + 48 + 16 * third, bytes);
    }
  }
}

}  // namespace

const JpegKernels* Avx2JpegKernels() {
  static constexpr JpegKernels kKernels{"avx2",     Find<kLanes>, Find<1>, Read,
                                        InverseDct, DoubleRow,    ToRgb};
  // Every CPU that has these has BMI1 and MOVBE too.
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") ? &kKernels : nullptr;
}

}  // namespace fastrec
#else
const fastrec::JpegKernels* fastrec::Avx2JpegKernels() { return nullptr; }
#endif
