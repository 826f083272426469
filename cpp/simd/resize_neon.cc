// Resizing for 64-bit Arm CPUs.
#include "simd/resize.h"

#ifdef __aarch64__
#include <arm_neon.h>

#include <array>

namespace fastrec {
namespace {

// A table lookup that turns pixels of `from` bytes each into pixels of `to`, keeping `channels`.
uint8x16_t Respace(size_t channels, size_t from, size_t to) {
  std::array<uint8_t, 16> table;
  table.fill(0xff);  // Out of range, which gives zero.
  for (size_t pixel = 0; pixel < 4; ++pixel) {
    for (size_t channel = 0; channel < channels; ++channel) {
      table[pixel * to + channel] = static_cast<uint8_t>(pixel * from + channel);
    }
  }
  return vld1q_u8(table.data());
}

uint8x16_t Narrow(const int32x4_t (&sums)[4]) {
  const uint16x8_t low =
      vqrshrun_high_n_s32(vqrshrun_n_s32(sums[0], kWeightBits), sums[1], kWeightBits);
  const uint16x8_t high =
      vqrshrun_high_n_s32(vqrshrun_n_s32(sums[2], kWeightBits), sums[3], kWeightBits);
  return vqmovn_high_u16(vqmovn_u16(low), high);
}

// A pixel's sum has a lane for each channel, and four pixels are stored at a time.
void ResizeRows(Rows<const uint8_t> in, size_t count, size_t channels, const FilterView& filter,
                Rows<uint8_t> out) {
  const uint8x16_t spread = Respace(channels, channels, 4),
                   close_up = Respace(channels, 4, channels);
  for (size_t row = 0; row < count; ++row) {
    const int16_t* weights = filter.weights;
    for (size_t x = 0; x < filter.outputs; x += 4) {
      int32x4_t sums[4];
      for (size_t i = 0; i < 4; ++i) {
        int32x4_t sum = vdupq_n_s32(0);
        const uint8_t* from = in[row] + filter.firsts[x + i] * channels;
        for (size_t tap = 0; tap < filter.taps; tap += 4, from += 4 * channels, weights += 4) {
          const uint8x16_t pixels = vqtbl1q_u8(vld1q_u8(from), spread);
          const int16x8_t low = vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(pixels)));
          const int16x8_t high = vreinterpretq_s16_u16(vmovl_high_u8(pixels));
          const int16x4_t four = vld1_s16(weights);
          sum = vmlal_lane_s16(sum, vget_low_s16(low), four, 0);
          sum = vmlal_high_lane_s16(sum, low, four, 1);
          sum = vmlal_lane_s16(sum, vget_low_s16(high), four, 2);
          sum = vmlal_high_lane_s16(sum, high, four, 3);
        }
        sums[i] = sum;
      }
      vst1q_u8(out[row] + x * channels, vqtbl1q_u8(Narrow(sums), close_up));
    }
  }
}

void BlendRows(Rows<const uint8_t> in, size_t count, const int16_t* weights, size_t size,
               uint8_t* out) {
  for (size_t at = 0; at < size; at += 16) {
    int32x4_t sums[4] = {};
    for (size_t row = 0; row < count; ++row) {
      const uint8x16_t samples = vld1q_u8(in[row] + at);
      const int16x8_t low = vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(samples)));
      const int16x8_t high = vreinterpretq_s16_u16(vmovl_high_u8(samples));
      const int16_t weight = weights[row];
      sums[0] = vmlal_n_s16(sums[0], vget_low_s16(low), weight);
      sums[1] = vmlal_high_n_s16(sums[1], low, weight);
      sums[2] = vmlal_n_s16(sums[2], vget_low_s16(high), weight);
      sums[3] = vmlal_high_n_s16(sums[3], high, weight);
    }
    const uint8x16_t bytes = Narrow(sums);
    if (size - at >= 16) {
      vst1q_u8(out + at, bytes);
    } else {
      std::memcpy(out + at, &bytes, size - at);
    }
  }
}

}  // namespace

const ResizeKernels* NeonResizeKernels() {
  static constexpr ResizeKernels kKernels{"neon", ResizeRows, BlendRows};
  return &kKernels;
}

}  // namespace fastrec
#else
const fastrec::ResizeKernels* fastrec::NeonResizeKernels() { return nullptr; }
#endif
