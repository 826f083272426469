#include "image/image_reader.h"

#include <algorithm>
#include <cmath>

#include "proto/file_format.h"

namespace fastrec {
namespace {

constexpr size_t kMostKeptBytes = 16 << 20;  // Of working memory, from one image to the next.

// Tells the format by the content, and reads the header.
std::unique_ptr<Codec> OpenImage(Bytes file) {
  std::unique_ptr<Codec> codec;
  if (file.text().starts_with("\xff\xd8\xff")) codec = OpenJpeg(file);
  if (file.text().starts_with("\x89PNG")) codec = OpenPng(file);
  if (!codec) {
    Mismatch mismatch(MismatchCause::kNotAnImage, static_cast<int64_t>(file.size));
    mismatch.detail = file.text().substr(0, 64);
    throw mismatch;
  }
  return codec;
}

bool IsRare(Bytes file) {
  const bool is_usual = file.size != 0 && file.data[0] >= 0x80;
  const std::string_view format = is_usual ? "" : FileFormatOf(file).name;
  return format == "BMP" || format == "GIF" || format == "WebP";
}

// One axis of a letterbox: which of the `shown` pixels are the image's.
struct Placed {
  Placed(Extent window, uint32_t stored, uint32_t shown)
      : count(static_cast<uint32_t>(
            std::clamp<double>(std::round(stored * 1.0 * shown / window.length), 1, shown))),
        first(static_cast<uint32_t>(
            std::min<double>(std::round(-window.begin * shown / window.length), shown - count))) {}

  uint32_t count, first;
};

}  // namespace

ImageSize ImageReader::Open(Bytes file, const ImageOptions& options, uint64_t key) {
  std::string().swap(converted_);
  if (convert_to_png && IsRare(file)) {
    // A photograph in a GIF has a palette too, so only a mask gets its indices.
    converted_ = convert_to_png(file, options.grey_palette == ImageOptions::GreyPalette::kIndices);
    file = Bytes::Of(converted_);
  }
  codec_ = OpenImage(file);
  file_ = file;
  options_ = options;
  const Codec::Header& header = codec_->header();
  if (options.channels == 0) options_.channels = header.channels;
  const auto [height, width] = header.size;
  if (uint64_t{height} * width > kMostPixels || std::max(height, width) > kLongestSide) {
    throw Mismatch(MismatchCause::kImageTooLarge, 0, {height, width});
  }
  if (header.sixteen_bits && !options.sixteen_bits && !options.as_tensorflow) {
    throw Mismatch(MismatchCause::kImageDepth);
  }
  if (options.exact && options.size != header.size) {
    throw Mismatch(MismatchCause::kImageSize, 0, {height, width});
  }
  if (header.palette == Codec::Palette::kGreys && options_.channels == 1 &&
      options.grey_palette == ImageOptions::GreyPalette::kRefused) {
    throw Mismatch(MismatchCause::kGreyPalette);
  }
  window_ = DrawWindow(options, header.size, key);
  size_ = options.size.value_or(header.size);
  return size_;
}

void ImageReader::Decode(uint8_t* out) {
  const std::unique_ptr<Codec> codec = std::move(codec_);
  const Codec::Header& header = codec->header();
  const ImageSize stored = header.size;
  const Extent all_rows{0, 1.0 * stored.height}, all_columns{0, 1.0 * stored.width};
  const size_t pixel_bytes = options_.channels * (options_.sixteen_bits ? 2 : 1);
  Rows<uint8_t> to{out, size_.width * pixel_bytes};
  ImageSize size = size_;
  Extent down = window_.rows, across = window_.columns;
  if (options_.crop == ImageOptions::Crop::kLetterbox) {
    const Placed rows(down, stored.height, size.height), columns(across, stored.width, size.width);
    const size_t left =
        window_.flipped ? size.width - columns.first - columns.count : columns.first;
    Fill(out, size.height * to.stride);
    to.data = to[rows.first] + left * pixel_bytes;
    size = {rows.count, columns.count};
    down = all_rows;
    across = all_columns;
  }

  const bool blends =
      options_.resample != ImageOptions::Resample::kNearest && !IsCopy(down, across, size);
  if (blends && header.GivesIndices(options_) && header.palette != Codec::Palette::kOwnIndices) {
    throw Mismatch(MismatchCause::kBlendedIndices);
  }
  if (blends && header.lossless && options_.mask_check == ImageOptions::MaskCheck::kNamed) {
    throw Mismatch(MismatchCause::kBlendedMask);
  }
  const bool checks = blends && MayBeMask(header);

  // A central crop is taken from the resized image, so its filter sees past the window.
  const bool sees_past = blends && options_.crop == ImageOptions::Crop::kCenter;
  auto interval = [&](Extent extent, uint32_t shown, uint32_t side) {
    const double reach = RadiusOf(options_.resample) * std::max(extent.length / shown, 1.0);
    return Interval(extent, sees_past ? reach : 0, side);
  };
  const Interval rows = interval(down, size.height, stored.height);
  const Interval columns = interval(across, size.width, stored.width);
  if (work_.held_bytes() > kMostKeptBytes) work_ = {};
  work_.resizer.Begin(options_, rows, columns, size, window_.flipped, to,
                      checks ? &detector_ : nullptr);
  codec->Decode(options_, rows, columns, work_);
  work_.resizer.Finish();

  // A small window of a picture may hold just one hard edge, so the whole image decides.
  if (checks && detector_.SawMask() &&
      (ImageSize{rows.count, columns.count} == stored || WholeImageIsMask())) {
    throw Mismatch(MismatchCause::kBlendedMask);
  }
}

void ImageReader::Fill(uint8_t* out, size_t bytes) const {
  if (options_.sixteen_bits) {
    for (size_t at = 0; at < bytes; at += 2) Store(out + at, options_.fill);
  } else {
    std::memset(out, options_.fill, bytes);
  }
}

bool ImageReader::MayBeMask(const Codec::Header& header) const {
  using enum ImageOptions::MaskCheck;
  if (!header.lossless || options_.mask_check == kNone) return false;
  const bool grey = header.channels < 3 || options_.channels < 3;
  return grey || options_.mask_check == kAll;
}

bool ImageReader::WholeImageIsMask() {
  const std::unique_ptr<Codec> codec = OpenImage(file_);
  const Interval rows(0, window_.stored.height), columns(0, window_.stored.width);
  ImageOptions options = options_;
  options.resample = ImageOptions::Resample::kNearest;
  uint8_t unused_pixel[8];
  work_.resizer.Begin(options, rows, columns, {1, 1}, false, {unused_pixel, 0}, &detector_);
  codec->Decode(options, rows, columns, work_);
  return detector_.SawMask();
}

}  // namespace fastrec
