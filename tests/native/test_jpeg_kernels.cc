// Each CPU's JPEG kernels for samples against their portable twin. They need no libjpeg.
#include "base/random.h"
#include "simd/jpeg.h"
#include "support.h"

namespace fastrec {
namespace {

void TestInverseDct(const JpegKernels& kernels, Random& random) {
  const uint64_t range = uint64_t{2} << random.Below(11), coarsest = uint64_t{1} << random.Below(9);
  std::vector<Block> given(2);
  Block quantisation;
  for (int16_t& step : quantisation) step = static_cast<int16_t>(1 + random.Below(coarsest));
  for (uint64_t left = random.Below(128); left != 0; --left) {
    given[left % 2][random.Below(64)] = static_cast<int16_t>(random.Below(range) - range / 2);
  }
  auto samples = [&](const JpegKernels& with) {
    std::vector<Block> blocks = given;
    std::vector<uint8_t> out(128);
    const bool in_range = with.inverse_dct(blocks.data(), 2, quantisation, {out.data(), 16});
    CHECK(blocks == std::vector<Block>(2));
    return in_range ? out : std::vector<uint8_t>();
  };
  CHECK(samples(kernels) == samples(*PortableJpegKernels()));
}

// Row `cb` of the 256 has every level of cr.
void TestRows(const JpegKernels& kernels, Random& random, uint8_t cb) {
  std::array<uint8_t, 256 + 34> y, blue, red;
  blue.fill(cb);
  for (size_t x = 0; x < y.size(); ++x) {
    y[x] = static_cast<uint8_t>(random.Next());
    red[x] = static_cast<uint8_t>(x);
  }
  auto rows = [&](const JpegKernels& with) {
    std::vector<uint8_t> out(5 * 256 + 96);
    with.to_rgb(y.data(), blue.data(), red.data(), 256, out.data());
    with.double_row(&y[1], &red[1], 256, {8, static_cast<uint8_t>(cb % 9)}, &out[3 * 256]);
    out.resize(5 * 256);
    return out;
  };
  CHECK(rows(kernels) == rows(*PortableJpegKernels()));
}

}  // namespace
}  // namespace fastrec

int main() {
  for (const fastrec::JpegKernels* kernels : fastrec::SupportedJpegKernels()) {
    fastrec::Random random(1);
    for (int round = 0; round < 5000; ++round) {
      fastrec::TestInverseDct(*kernels, random);
      fastrec::TestRows(*kernels, random, static_cast<uint8_t>(round));
    }
    std::printf("JPEG kernels %s: ok\n", kernels->name);
  }
}
