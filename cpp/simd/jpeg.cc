// The portable JPEG kernels, which are the definitions.
#include "simd/jpeg.h"

#include "simd/generic_huffman.h"
#include "simd/kernels.h"

namespace fastrec {
namespace {

uint8_t Clamped(int32_t value) { return static_cast<uint8_t>(std::clamp(value, 0, 255)); }

// Eight transforms side by side. A row's weights add up to under 2^16, so no sum overflows.
void Transform(const int16_t (&in)[8][8], int shift, int32_t (&out)[8][8]) {
#pragma GCC unroll 4
  for (size_t sample = 0; sample < 4; ++sample) {
    const int16_t* const weights = kCosines[sample];
    for (size_t at = 0; at < 8; ++at) {
      auto half = [&](size_t first) {
        return weights[first] * in[first][at] + weights[first + 2] * in[first + 2][at] +
               weights[first + 4] * in[first + 4][at] + weights[first + 6] * in[first + 6][at];
      };
      const int32_t even = half(0) + (1 << (shift - 1)), odd = half(1);
      out[sample][at] = (even + odd) >> shift;
      out[7 - sample][at] = (even - odd) >> shift;
    }
  }
}

bool InverseDct(Block* blocks, size_t count, const Block& quantisation, Rows<uint8_t> out) {
  int32_t largest = 0;
  for (Block* block = blocks; block != blocks + count; ++block, out.data += 8) {
    int16_t in[8][8];
    int32_t result[8][8];
#pragma GCC unroll 64
    for (size_t at = 0; at < 64; ++at) {
      const size_t place = PlaceInBlock(at / 8, at % 8);
      in[at / 8][at % 8] = static_cast<int16_t>((*block)[place] * quantisation[place]);
    }
    *block = {};
    Transform(in, kColumnShift, result);
    for (size_t y = 0; y < 8; ++y) {
      for (size_t x = 0; x < 8; ++x) largest |= std::abs(result[y][x]);
      for (size_t x = 0; x < 8; ++x) in[x][y] = static_cast<int16_t>(result[y][x]);
    }
    Transform(in, kRowShift, result);
    uint8_t samples[8][8];
    for (size_t at = 0; at < 64; ++at)
      samples[at / 8][at % 8] = Clamped(result[at / 8][at % 8] + 128);
    for (size_t y = 0; y < 8; ++y) {
      for (size_t x = 0; x < 8; ++x) out[y][x] = samples[x][y];
    }
  }
  return largest <= kLargestColumnResult;
}

void DoubleRow(const uint8_t* near, const uint8_t* far, size_t count, std::array<uint8_t, 2> bias,
               uint8_t* __restrict out) {
  for (size_t x = 0; x < count; ++x, ++near, ++far) {
    auto column = [&](ptrdiff_t at) { return 3 * near[at] + far[at]; };
    out[2 * x] = static_cast<uint8_t>((3 * column(0) + column(-1) + bias[0]) >> 4);
    out[2 * x + 1] = static_cast<uint8_t>((3 * column(0) + column(1) + bias[1]) >> 4);
  }
}

void ToRgb(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, size_t count,
           uint8_t* __restrict out) {
  for (size_t x = 0; x < count; ++x) {
    const int32_t light = (y[x] << 16) + (1 << 15), blue = cb[x] - 128, red = cr[x] - 128;
    out[3 * x] = Clamped((light + 91881 * red) >> 16);
    out[3 * x + 1] = Clamped((light - 22554 * blue - 46802 * red) >> 16);
    out[3 * x + 2] = Clamped((light + 116130 * blue) >> 16);
  }
}

}  // namespace

const JpegKernels* PortableJpegKernels() {
  static constexpr JpegKernels kKernels{"portable", FindBlocks<kLanes>, FindBlocks<1>, ReadBlocks,
                                        InverseDct, DoubleRow,          ToRgb};
  return &kKernels;
}

const std::vector<const JpegKernels*>& SupportedJpegKernels() {
  static const auto supported = [] {
    std::vector all{Avx2JpegKernels(), NeonJpegKernels(), PortableJpegKernels()};
    std::erase(all, nullptr);
    return all;
  }();
  return supported;
}

const JpegKernels& ActiveJpegKernels() {
  static const JpegKernels& active = FastestAllowed(SupportedJpegKernels());
  return active;
}

}  // namespace fastrec
