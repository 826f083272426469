// The JPEG kernels for 64-bit Arm CPUs.
#include "simd/jpeg.h"

#ifdef __aarch64__
#include <arm_neon.h>

#include "simd/generic_huffman.h"

namespace fastrec {
namespace {

template <int kShift>
int16x8_t Narrowed(int32x4_t low, int32x4_t high) {
  return vqshrn_high_n_s32(vqshrn_n_s32(low, kShift), high, kShift);
}

// From eight frequencies to eight samples, in each lane. The sums keep their bits from kShift on.
template <int kShift>
void Transform(const int16x8_t (&in)[8], int32_t start, int16x8_t (&out)[8]) {
#pragma GCC unroll 4
  for (size_t sample = 0; sample < 4; ++sample) {
    int32x4_t low[] = {vdupq_n_s32(start), vdupq_n_s32(0)},
              high[] = {low[0], low[1]};  // Even, odd.
#pragma GCC unroll 8
    for (size_t at = 0; at < 8; ++at) {
      low[at % 2] = vmlal_n_s16(low[at % 2], vget_low_s16(in[at]), kCosines[sample][at]);
      high[at % 2] = vmlal_high_n_s16(high[at % 2], in[at], kCosines[sample][at]);
    }
    out[sample] = Narrowed<kShift>(vaddq_s32(low[0], low[1]), vaddq_s32(high[0], high[1]));
    out[7 - sample] = Narrowed<kShift>(vsubq_s32(low[0], low[1]), vsubq_s32(high[0], high[1]));
  }
}

// Three rounds of interleaving the upper rows with the lower.
void Transpose(int16x8_t (&rows)[8]) {
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    int16x8_t mixed[8];
#pragma GCC unroll 4
    for (size_t at = 0; at < 4; ++at) {
      mixed[2 * at] = vzip1q_s16(rows[at], rows[at + 4]);
      mixed[2 * at + 1] = vzip2q_s16(rows[at], rows[at + 4]);
    }
#pragma GCC unroll 8
    for (size_t at = 0; at < 8; ++at) rows[at] = mixed[at];
  }
}

bool InverseDct(Block* blocks, size_t count, const Block& quantisation, Rows<uint8_t> out) {
  int16x8_t largest = vdupq_n_s16(0);
  for (Block* block = blocks; block != blocks + count; ++block, out.data += 8) {
    int16x8_t in[8], results[8];
#pragma GCC unroll 8
    for (size_t row = 0; row < 8; ++row) {
      const size_t place = PlaceInBlock(row, 0), pair = place & ~size_t{1};
      in[row] = vmulq_s16(vld2q_s16(&(*block)[pair]).val[place % 2],
                          vld2q_s16(&quantisation[pair]).val[place % 2]);
    }
    *block = {};
    Transform<kColumnShift>(in, 1 << (kColumnShift - 1), results);
    Transpose(results);
#pragma GCC unroll 8
    for (size_t column = 0; column < 8; ++column) {
      in[column] = results[PlaceInBlock(0, column) / 2];
      largest = vmaxq_s16(largest, vqabsq_s16(in[column]));
    }
    Transform<16>(in, 257 << (kRowShift - 1), results);  // With the middle level, 128.
    Transpose(results);
#pragma GCC unroll 8
    for (size_t y = 0; y < 8; ++y) vst1_u8(out[y], vqshrun_n_s16(results[y], kRowShift - 16));
  }
  return vmaxvq_s16(largest) <= kLargestColumnResult;
}

void DoubleRow(const uint8_t* near, const uint8_t* far, size_t count, std::array<uint8_t, 2> bias,
               uint8_t* out) {
  for (size_t x = 0; x < count; x += 8, near += 8, far += 8) {
    auto column = [&](ptrdiff_t at) {
      return vmlal_u8(vmovl_u8(vld1_u8(far + at)), vld1_u8(near + at), vdup_n_u8(3));
    };
    auto blend = [&](ptrdiff_t side, uint8_t rounding) {
      return vshrn_n_u16(vmlaq_n_u16(vaddq_u16(column(side), vdupq_n_u16(rounding)), column(0), 3),
                         4);
    };
    const uint8x8x2_t doubled{{blend(-1, bias[0]), blend(1, bias[1])}};
    vst2_u8(out + 2 * x, doubled);
  }
}

void ToRgb(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, size_t count, uint8_t* out) {
  for (size_t x = 0; x < count; x += 8) {
    auto less = [&](const uint8_t* samples, uint8_t level) {
      return vreinterpretq_s16_u16(vsubl_u8(vld1_u8(samples + x), vdup_n_u8(level)));
    };
    const int16x8_t light = less(y, 0), blue = less(cb, 128), red = less(cr, 128);
    const int32x4_t low =
        vmlal_n_s16(vmull_n_s16(vget_low_s16(blue), kGreenOfCb), vget_low_s16(red), kGreenOfCr);
    const int32x4_t high = vmlal_high_n_s16(vmull_high_n_s16(blue, kGreenOfCb), red, kGreenOfCr);
    const int16x8_t green = vrshrn_high_n_s32(vrshrn_n_s32(low, 16), high, 16);
    const uint8x8x3_t pixels{{
        vqmovun_s16(vaddq_s16(vaddq_s16(light, red), vqrdmulhq_n_s16(red, kRedOfCr))),
        vqmovun_s16(vaddq_s16(vsubq_s16(light, red), green)),
        vqmovun_s16(vaddq_s16(vaddq_s16(light, blue), vqrdmulhq_n_s16(blue, kBlueOfCb))),
    }};
    vst3_u8(out + 3 * x, pixels);
  }
}

}  // namespace

const JpegKernels* NeonJpegKernels() {
  static constexpr JpegKernels kKernels{"neon",     FindBlocks<kLanes>, FindBlocks<1>, ReadBlocks,
                                        InverseDct, DoubleRow,          ToRgb};
  return &kKernels;
}

}  // namespace fastrec
#else
const fastrec::JpegKernels* fastrec::NeonJpegKernels() { return nullptr; }
#endif
