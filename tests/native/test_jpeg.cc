// Our JPEG decoder takes every kind of baseline file that libjpeg writes, and agrees with libjpeg
// on those and on damaged copies. The argument is the number of files.
#include <algorithm>
#include <cstdio>
// clang-format off: jpeglib.h needs <cstdio>.
#include <jpeglib.h>
// clang-format on

#include "base/random.h"
#include "jpeg_comparison.h"

namespace fastrec {
namespace {

int Among(Random& random, std::initializer_list<int> values) {
  return values.begin()[random.Below(values.size())];
}

// Flat, smooth and noisy regions, which give blocks of every length.
std::vector<uint8_t> Picture(size_t height, size_t row_bytes, Random& random) {
  std::vector<uint8_t> samples(height * row_bytes);
  const size_t band = 1 + random.Below(height);
  int grain = 0, slope = 0;
  for (size_t at = 0; at < samples.size(); ++at) {
    if (at % (band * row_bytes) == 0) {
      grain = Among(random, {1, 1, 3, 10, 40, 256, 2000});
      slope = Among(random, {0, 1, 7});
    }
    const auto level = static_cast<int>((at % row_bytes / 3 + at / row_bytes + at % 3 * 50) % 256);
    const auto noise = static_cast<int>(random.Below(static_cast<uint64_t>(grain))) - grain / 2;
    samples[at] = static_cast<uint8_t>(std::clamp((128 + slope * level) % 256 + noise, 0, 255));
  }
  return samples;
}

void ChooseSampling(jpeg_compress_struct& jpeg, Random& random) {
  for (bool fits = false; !fits;) {
    const int across = Among(random, {1, 1, 2, 2, 2, 3, 4}),
              down = Among(random, {1, 1, 2, 2, 3, 4});
    const auto finest = random.Below(8) == 0 ? jpeg.num_components - 1 : 0;
    int blocks = 0;
    for (int number = 0; number < jpeg.num_components; ++number) {
      auto part_of = [&](int most) {
        return number == finest ? most : Among(random, {1, 1, 1, most, most == 4 ? 2 : 1});
      };
      jpeg_component_info& component = jpeg.comp_info[number];
      blocks +=
          (component.h_samp_factor = part_of(across)) * (component.v_samp_factor = part_of(down));
    }
    fits = blocks <= 10;
  }
}

std::vector<uint8_t> AnyBaselineJpeg(Random& random) {
  jpeg_compress_struct jpeg{};
  jpeg_error_mgr errors;
  jpeg.err = jpeg_std_error(&errors);
  errors.emit_message = [](j_common_ptr, int) {};  // It remarks on coarse quantisation.
  jpeg_create_compress(&jpeg);
  unsigned char* written = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&jpeg, &written, &size);
  auto side = [&] {
    return static_cast<JDIMENSION>(
        1 + random.Below(static_cast<uint64_t>(Among(random, {6, 40, 200, 700}))));
  };
  jpeg.image_height = side();
  jpeg.image_width = side();
  jpeg.input_components = Among(random, {1, 3, 3, 3});
  jpeg.in_color_space = jpeg.input_components == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, Among(random, {1, 30, 75, 90, 96, 100}), Among(random, {0, 1}));
  ChooseSampling(jpeg, random);
  jpeg.optimize_coding = Among(random, {0, 1});
  jpeg.restart_interval = static_cast<unsigned>(Among(random, {0, 0, 0, 0, 1, 3, 50, 1500, 60000}));
  for (int number = 0; number < jpeg.num_components && random.Below(8) == 0; ++number) {
    jpeg.comp_info[number].dc_tbl_no = Among(random, {0, 1});
    jpeg.comp_info[number].ac_tbl_no = Among(random, {0, 1});
  }

  const size_t row_bytes = jpeg.image_width * static_cast<size_t>(jpeg.input_components);
  std::vector<uint8_t> samples = Picture(jpeg.image_height, row_bytes, random);
  jpeg_start_compress(&jpeg, TRUE);
  for (JSAMPROW row = samples.data(); jpeg.next_scanline < jpeg.image_height; row += row_bytes) {
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  const std::vector<uint8_t> file(written, written + size);
  jpeg_destroy_compress(&jpeg);
  std::free(written);
  return file;
}

std::vector<uint8_t> WithDamage(std::vector<uint8_t> file, Random& random) {
  const auto at = file.begin() + static_cast<ptrdiff_t>(3 + random.Below(file.size() - 3));
  switch (random.Below(5)) {
    case 0:
      return {file.begin(), at};
    case 1:
      file.erase(at);
      break;
    case 2:  // Before the next marker, if there is one.
      file.insert(std::adjacent_find(at, file.end(), [](int a, int b) { return a == 0xff && b; }),
                  1 + random.Below(20), static_cast<uint8_t>(Among(random, {0, 0, 7, 0xff})));
      break;
    default:
      *at ^= static_cast<uint8_t>(1 << random.Below(8));
  }
  return file;
}

}  // namespace
}  // namespace fastrec

int main(int count, char** arguments) {
  using namespace fastrec;
  const auto files = static_cast<uint64_t>(count > 1 ? std::atoi(arguments[1]) : 300);
  uint64_t damaged_but_read = 0;
  for (uint64_t seed = 0; seed < files; ++seed) {
    Random random(seed);
    const std::vector<uint8_t> file = AnyBaselineJpeg(random);
    for (int round = 0; round < 3; ++round) {
      CHECK(CompareWithLibrary({file.data(), file.size()}, random.Next()));
      const std::vector<uint8_t> damaged = WithDamage(file, random);
      damaged_but_read += CompareWithLibrary({damaged.data(), damaged.size()}, random.Next());
    }
  }
  CHECK(damaged_but_read > files / 4 && damaged_but_read < 3 * files);
  std::printf("JPEG decoder: ok\n");
}
