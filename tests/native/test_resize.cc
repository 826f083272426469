// Each CPU's resize kernels against their portable twin, within the slack that they are promised.
#include <algorithm>

#include "base/random.h"
#include "simd/kernels.h"
#include "simd/resize.h"
#include "support.h"

namespace fastrec {
namespace {

std::vector<uint8_t> Noise(size_t size, Random& random) {
  const bool extreme = random.Below(4) == 0;  // For the largest sums.
  std::vector<uint8_t> bytes(size);
  for (uint8_t& byte : bytes) byte = extreme ? 255 : static_cast<uint8_t>(random.Next());
  return bytes;
}

// `count` weights that add up to one. Their running sum overshoots, as Lanczos's does.
void AppendWeights(size_t count, Random& random, std::vector<int16_t>& weights) {
  constexpr int kOne = 1 << kWeightBits;
  int given = 0;
  for (size_t tap = 1; tap <= count; ++tap) {
    const int due = tap == count ? kOne : static_cast<int>(random.Below(kOne * 3 / 2)) - kOne / 4;
    weights.push_back(static_cast<int16_t>(due - given));
    given = due;
  }
}

void TestResizeRows(const ResizeKernels& kernels, Random& random) {
  const size_t channels = 1 + random.Below(4), rows = 1 + random.Below(17);
  const size_t outputs = 4 * (1 + random.Below(12)), taps = 4 * (1 + random.Below(4));
  const size_t inputs = taps + random.Below(100);
  std::vector<uint32_t> firsts;
  std::vector<int16_t> weights;
  while (firsts.size() < outputs) {
    firsts.push_back(static_cast<uint32_t>(random.Below(inputs - taps + 1)));
    AppendWeights(taps, random, weights);
  }
  const size_t in_stride = inputs * channels + 16, size = outputs * channels, stride = size + 16;
  const std::vector<uint8_t> in = Noise(rows * in_stride, random);
  auto resize = [&](const ResizeKernels& with) {
    std::vector<uint8_t> out(rows * stride);
    with.resize_rows({in.data(), in_stride}, rows, channels,
                     {outputs, taps, firsts.data(), weights.data()}, {out.data(), stride});
    for (size_t row = 0; row < rows; ++row) std::fill_n(&out[row * stride + size], 16, 0);
    return out;
  };
  CHECK(resize(kernels) == resize(*PortableResizeKernels()));
}

void TestBlendRows(const ResizeKernels& kernels, Random& random) {
  const size_t rows = 2 * (1 + random.Below(6)), size = 1 + random.Below(200), stride = size + 32;
  const std::vector<uint8_t> in = Noise(rows * stride, random);
  std::vector<int16_t> weights;
  AppendWeights(rows, random, weights);
  auto blend = [&](const ResizeKernels& with) {
    std::vector<uint8_t> out(size + 32, 7);
    with.blend_rows({in.data(), stride}, rows, weights.data(), size, out.data());
    return out;
  };
  CHECK(blend(kernels) == blend(*PortableResizeKernels()));
}

}  // namespace
}  // namespace fastrec

int main() {
  if (fastrec::Avx2Kernels()) {  // Asking for AVX2 must give it, even where there is a faster set.
    setenv("FASTREC_KERNELS", "avx2", 1);
    CHECK(&fastrec::ActiveResizeKernels() == fastrec::Avx2ResizeKernels());
  }
  for (const fastrec::ResizeKernels* kernels : fastrec::SupportedResizeKernels()) {
    fastrec::Random random(1);
    for (int round = 0; round < 2000; ++round) {
      fastrec::TestResizeRows(*kernels, random);
      fastrec::TestBlendRows(*kernels, random);
    }
    std::printf("resize kernels %s: ok\n", kernels->name);
  }
}
