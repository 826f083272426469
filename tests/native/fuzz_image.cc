// An image either is refused or fills exactly its cell, with pixels that owe nothing to the image
// before it. The first bytes choose the options.
#include "image/image_reader.h"
#include "support.h"

namespace fastrec {
namespace {

constexpr size_t kOptionBytes = 4;

ImageOptions OptionsFrom(const uint8_t* data) {
  ImageOptions options;
  options.channels = 1 + data[0] % 4;
  options.sixteen_bits = data[0] & 4;
  options.nearest = data[0] & 8;
  options.flip = data[0] & 16;
  if (data[1] == 0) return options;
  options.size = {1u + data[1] % 40, 1u + data[2] % 40};
  options.crop = static_cast<ImageOptions::Crop>((data[0] >> 5) % 3);
  options.scale = {0.01, 1};
  options.ratio = {0.25, 4};
  options.fraction = 0.7;
  return options;
}

// Empty if the image is too large to be worth the time.
std::vector<uint8_t> Read(ImageReader& reader, Bytes file, const ImageOptions& options,
                          uint64_t key, uint8_t background) {
  const ImageSize size = reader.Open(file, options, key);
  const Geometry& window = reader.geometry();
  CHECK(window.top >= 0 && window.height > 0 && window.top + window.height <= window.stored_height);
  CHECK(window.left >= 0 && window.width > 0 && window.left + window.width <= window.stored_width);
  if (window.stored_height * window.stored_width > 1 << 18) return {};
  const size_t samples = size_t{size.height} * size.width * options.channels;
  std::vector<uint8_t> cell(samples * (options.sixteen_bits ? 2 : 1), background);
  reader.Decode(cell.data());
  return cell;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < kOptionBytes) return 0;
  static ImageReader used;
  ImageReader fresh;
  const ImageOptions options = OptionsFrom(data);
  const Bytes file{data + kOptionBytes, size - kOptionBytes};
  std::vector<uint8_t> pixels;
  try {
    pixels = Read(fresh, file, options, data[3], 0);
  } catch (const Mismatch&) {
    return 0;
  }
  CHECK(pixels == Read(used, file, options, data[3], 0xff));
  return 0;
}

}  // namespace fastrec
