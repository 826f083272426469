// Resizing for x86-64 CPUs since about 2013.
//
// Both loops rest on one instruction: madd multiplies pairs of 16-bit samples by a pair of weights,
// and adds each pair's products into 32 bits.
#include "simd/resize.h"

#ifdef __x86_64__
#include <immintrin.h>

#include <algorithm>
#include <array>

#define FASTREC_TARGET __attribute__((target("avx2")))

namespace fastrec {
namespace {

using Shuffle = std::array<int8_t, 16>;  // Which byte goes to each of 16. -1 gives zero.

// Pairs each channel of one pixel with that of the next, as 16-bit samples. For three channels and
// pixel 0: R0 R1 G0 G1 B0 B1 0 0.
constexpr Shuffle PairPixels(size_t channels, size_t pixel) {
  Shuffle shuffle;
  shuffle.fill(-1);
  for (size_t channel = 0; channel < channels; ++channel) {
    shuffle[4 * channel] = static_cast<int8_t>(pixel * channels + channel);
    shuffle[4 * channel + 2] = static_cast<int8_t>((pixel + 1) * channels + channel);
  }
  return shuffle;
}

// Closes up four pixels that have four bytes each.
constexpr Shuffle DropUnusedChannels(size_t channels) {
  Shuffle shuffle;
  shuffle.fill(-1);
  for (size_t at = 0; at < 4 * channels; ++at) {
    shuffle[at] = static_cast<int8_t>(at / channels * 4 + at % channels);
  }
  return shuffle;
}

FASTREC_TARGET __m128i Load128(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

FASTREC_TARGET __m256i InBothHalves(const Shuffle& shuffle) {
  return _mm256_broadcastsi128_si256(Load128(shuffle.data()));
}

FASTREC_TARGET __m256i WeightPair(const int16_t* weights) {
  return _mm256_set1_epi32(Load<int32_t>(reinterpret_cast<const uint8_t*>(weights)));
}

// Four vectors of sums become one of bytes, each 128-bit half by itself.
FASTREC_TARGET __m256i Narrow(const __m256i (&sums)[4]) {
  const __m256i low = _mm256_packs_epi32(_mm256_srai_epi32(sums[0], kWeightBits),
                                         _mm256_srai_epi32(sums[1], kWeightBits));
  const __m256i high = _mm256_packs_epi32(_mm256_srai_epi32(sums[2], kWeightBits),
                                          _mm256_srai_epi32(sums[3], kWeightBits));
  return _mm256_packus_epi16(low, high);
}

// Two rows at a time, one in each half of the vectors. `kTaps` is the filter's, or 0 for any.
template <size_t kTaps>
FASTREC_TARGET void ResizeRowsWith(Rows<const uint8_t> in, size_t count, size_t channels,
                                   const FilterView& filter, Rows<uint8_t> out) {
  const __m256i first_pair = InBothHalves(PairPixels(channels, 0));
  const __m256i second_pair = InBothHalves(PairPixels(channels, 2));
  const __m256i close_up = InBothHalves(DropUnusedChannels(channels));
  const size_t taps = kTaps ? kTaps : filter.taps, outputs = filter.outputs;
  const uint32_t* const firsts = filter.firsts;
  for (size_t row = 0; row < count; row += 2) {
    const size_t other = std::min(row + 1, count - 1);
    const uint8_t *const upper = in[row], *const lower = in[other];
    uint8_t *const upper_out = out[row], *const lower_out = out[other];
    const int16_t* weights = filter.weights;
    for (size_t x = 0; x < outputs; x += 4) {
      __m256i sums[4];
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; ++i) {
        __m256i sum = _mm256_set1_epi32(kHalfWeight);
        size_t at = firsts[x + i] * channels;
#pragma GCC unroll 4
        for (size_t tap = 0; tap < taps; tap += 4, at += 4 * channels, weights += 4) {
          const __m256i pixels = _mm256_set_m128i(Load128(lower + at), Load128(upper + at));
          const __m256i first = _mm256_shuffle_epi8(pixels, first_pair);
          const __m256i second = _mm256_shuffle_epi8(pixels, second_pair);
          sum = _mm256_add_epi32(sum, _mm256_madd_epi16(first, WeightPair(weights)));
          sum = _mm256_add_epi32(sum, _mm256_madd_epi16(second, WeightPair(weights + 2)));
        }
        sums[i] = sum;
      }
      const __m256i bytes = _mm256_shuffle_epi8(Narrow(sums), close_up);
      _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(lower_out + x * channels),
                           reinterpret_cast<__m128i*>(upper_out + x * channels), bytes);
    }
  }
}

void ResizeRows(Rows<const uint8_t> in, size_t count, size_t channels, const FilterView& filter,
                Rows<uint8_t> out) {
  // Sixteen taps serve bilinear reductions to an eighth of the size.
  constexpr std::array kByTaps{ResizeRowsWith<0>, ResizeRowsWith<4>, ResizeRowsWith<8>,
                               ResizeRowsWith<12>, ResizeRowsWith<16>};
  kByTaps[filter.taps <= 16 ? filter.taps / 4 : 0](in, count, channels, filter, out);
}

FASTREC_TARGET void BlendRows(Rows<const uint8_t> in, size_t count, const int16_t* weights,
                              size_t size, uint8_t* out) {
  const __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(kHalfWeight);
  for (size_t at = 0; at < size; at += 32) {
    __m256i sums[4] = {half, half, half, half};
    for (size_t row = 0; row < count; row += 2) {
      const __m256i upper = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in[row] + at));
      const __m256i lower = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in[row + 1] + at));
      const __m256i pair = WeightPair(weights + row);
      const __m256i low = _mm256_unpacklo_epi8(upper, lower);
      const __m256i high = _mm256_unpackhi_epi8(upper, lower);
      sums[0] = _mm256_add_epi32(sums[0], _mm256_madd_epi16(_mm256_unpacklo_epi8(low, zero), pair));
      sums[1] = _mm256_add_epi32(sums[1], _mm256_madd_epi16(_mm256_unpackhi_epi8(low, zero), pair));
      sums[2] =
          _mm256_add_epi32(sums[2], _mm256_madd_epi16(_mm256_unpacklo_epi8(high, zero), pair));
      sums[3] =
          _mm256_add_epi32(sums[3], _mm256_madd_epi16(_mm256_unpackhi_epi8(high, zero), pair));
    }
    const __m256i bytes = Narrow(sums);
    if (size - at >= 32) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at), bytes);
    } else {
      std::memcpy(out + at, &bytes, size - at);
    }
  }
}

}  // namespace

const ResizeKernels* Avx2ResizeKernels() {
  static constexpr ResizeKernels kKernels{"avx2", ResizeRows, BlendRows};
  return __builtin_cpu_supports("avx2") ? &kKernels : nullptr;
}

}  // namespace fastrec
#else
const fastrec::ResizeKernels* fastrec::Avx2ResizeKernels() { return nullptr; }
#endif
