// An image either is refused or fills exactly its cell, with pixels that owe nothing to the image
// before it. The first bytes choose the options. The fast path for PNGs must agree with libpng.
#include <zlib.h>

#include "image/image_reader.h"
#include "support.h"

namespace fastrec {
namespace {

constexpr size_t kOptionBytes = 4;

ImageOptions OptionsFrom(const uint8_t* data) {
  ImageOptions options;
  options.channels = 1 + data[0] % 4;
  options.sixteen_bits = data[0] & 4;
  options.resample = static_cast<ImageOptions::Resample>((data[0] & 8) / 4 + data[3] / 128);
  options.flip = data[0] & 16;
  options.as_tensorflow = data[2] & 128;
  options.grey_palette = static_cast<ImageOptions::GreyPalette>(data[3] % 3);
  options.mask_check = static_cast<ImageOptions::MaskCheck>(data[3] / 3 % 3);
  if (data[1] == 0) return options;
  options.size = {1u + data[1] % 40, 1u + data[2] % 40};
  options.crop = static_cast<ImageOptions::Crop>((data[0] >> 5) % 4);
  options.scale = {0.01, 1};
  options.ratio = {0.25, 4};
  options.fraction = 0.7;
  return options;
}

// Empty if the image is too large to be worth the time.
std::vector<uint8_t> Read(ImageReader& reader, Bytes file, const ImageOptions& options,
                          uint64_t key, uint8_t background) {
  const ImageSize size = reader.Open(file, options, key);
  const Geometry window = reader.window().Rounded();
  if (options.crop != ImageOptions::Crop::kLetterbox) {
    CHECK(window.top >= 0 && window.height > 0 &&
          window.top + window.height <= window.stored_height);
    CHECK(window.left >= 0 && window.width > 0 &&
          window.left + window.width <= window.stored_width);
  }
  if (window.stored_height * window.stored_width > 1 << 18) return {};
  const size_t samples = size_t{size.height} * size.width * options.channels;
  std::vector<uint8_t> cell(samples * (options.sixteen_bits ? 2 : 1), background);
  reader.Decode(cell.data());
  return cell;
}

// Without this, hardly a mutation would get past the first check.
std::vector<uint8_t> WithSoundChunks(Bytes file) {
  std::vector<uint8_t> png(file.data, file.end());
  for (size_t at = 8, size; at + 12 <= png.size(); at += size + 12) {
    size = __builtin_bswap32(Load<uint32_t>(&png[at]));
    if (size > png.size() - at - 12) break;
    const auto crc = static_cast<uint32_t>(crc32_z(0, &png[at + 4], size + 4));
    Store(&png[at + 8 + size], __builtin_bswap32(crc));
  }
  return png;
}

// Empty if the image is refused.
std::vector<uint8_t> ReadWhole(decltype(OpenPng) open, Bytes file, const ImageOptions& options) {
  try {
    const std::unique_ptr<Codec> codec = open(file);
    const ImageSize size = codec->header().size;
    const Interval rows(0, size.height), columns(0, size.width);
    const size_t samples = size_t{size.height} * size.width * options.channels;
    std::vector<uint8_t> cell(samples * (options.sixteen_bits ? 2 : 1));
    Workspace work;
    work.resizer.Begin(options, rows, columns, size, false,
                       {cell.data(), cell.size() / size.height});
    codec->Decode(options, rows, columns, work);
    return cell;
  } catch (const Mismatch&) {
    return {};
  }
}

void CompareWithLibpng(Bytes file, const ImageOptions& options) {
  const std::unique_ptr<Codec> plain = OpenPlainPng(file);
  if (!plain || plain->header().size.height * plain->header().size.width > 1 << 18) return;
  CHECK(ReadWhole(OpenPlainPng, file, options) == ReadWhole(OpenAnyPng, file, options));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < kOptionBytes) return 0;
  static ImageReader used;
  ImageReader fresh;
  const ImageOptions options = OptionsFrom(data);
  const Bytes file{data + kOptionBytes, size - kOptionBytes};
  if (file.text().starts_with("\x89PNG")) {
    const std::vector<uint8_t> repaired = WithSoundChunks(file);
    CompareWithLibpng(file, options);
    CompareWithLibpng({repaired.data(), repaired.size()}, options);
  }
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
