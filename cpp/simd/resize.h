// The two inner loops of resizing an 8-bit image. Every version gives the same bytes.
//
// An output sample is the sum of some inputs times their weights, which add up to 1 << kWeightBits,
// rounded half up. Some weights may be negative, so it is clamped.
#pragma once

#include <algorithm>
#include <vector>

#include "simd/rows.h"

namespace fastrec {

inline constexpr int kWeightBits = 14;
inline constexpr int32_t kHalfWeight = 1 << (kWeightBits - 1);

// Which inputs make each output along one axis. Both counts are padded with weights of zero.
struct FilterView {
  size_t outputs;          // A multiple of 4.
  size_t taps;             // A multiple of 4.
  const uint32_t* firsts;  // Each output's first input,
  const int16_t* weights;  // and its `taps` weights.
};

struct ResizeKernels {
  const char* name;

  // Resizes `count` rows whose pixels have 1 to 4 channels. May read and write up to 16 bytes past
  // the last pixel that the padded filter names.
  void (*resize_rows)(Rows<const uint8_t> in, size_t count, size_t channels,
                      const FilterView& filter, Rows<uint8_t> out);

  // Blends an even `count` of rows into one of `size` bytes. May read up to 32 bytes past each row,
  // and writes nothing past `out`'s.
  void (*blend_rows)(Rows<const uint8_t> in, size_t count, const int16_t* weights, size_t size,
                     uint8_t* out);
};

// Those that this CPU can run, fastest first. The last is the portable one.
const std::vector<const ResizeKernels*>& SupportedResizeKernels();

// The fastest, unless FASTREC_KERNELS names a set of Kernels that is older than they are.
const ResizeKernels& ActiveResizeKernels();

// Each is null where the build's target or the CPU lacks the instructions.
const ResizeKernels* Avx2ResizeKernels();
const ResizeKernels* NeonResizeKernels();
const ResizeKernels* PortableResizeKernels();

// The definitions, for samples of 8 or 16 bits.

template <class Sample>
Sample SampleOf(int32_t sum) {
  return static_cast<Sample>(std::clamp(sum >> kWeightBits, 0, (1 << 8 * sizeof(Sample)) - 1));
}

template <class Sample>
void ResizeRowsPortably(Rows<const uint8_t> in, size_t count, size_t channels,
                        const FilterView& filter, Rows<uint8_t> out) {
  for (size_t row = 0; row < count; ++row) {
    uint8_t* to = out[row];
    for (size_t x = 0; x < filter.outputs; ++x) {
      const int16_t* weights = filter.weights + x * filter.taps;
      for (size_t channel = 0; channel < channels; ++channel, to += sizeof(Sample)) {
        const uint8_t* from = in[row] + (filter.firsts[x] * channels + channel) * sizeof(Sample);
        int32_t sum = kHalfWeight;
        for (size_t tap = 0; tap < filter.taps; ++tap) {
          sum += weights[tap] * Load<Sample>(from + tap * channels * sizeof(Sample));
        }
        Store(to, SampleOf<Sample>(sum));
      }
    }
  }
}

template <class Sample>
void BlendRowsPortably(Rows<const uint8_t> in, size_t count, const int16_t* weights, size_t size,
                       uint8_t* out) {
  for (size_t at = 0; at < size; at += sizeof(Sample)) {
    int32_t sum = kHalfWeight;
    for (size_t row = 0; row < count; ++row) sum += weights[row] * Load<Sample>(in[row] + at);
    Store(out + at, SampleOf<Sample>(sum));
  }
}

}  // namespace fastrec
