#include "image/image_reader.h"

#include <algorithm>

namespace fastrec {
namespace {

constexpr size_t kMostKeptBytes = 8 << 20;  // Of working memory, from one image to the next.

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

// By how much a JPEG is reduced while it is decoded, if its window shrinks `scale` times in all.
// That averages boxes of pixels, which lets fine patterns alias. The resizer's own filter removes
// them only if most of the shrinking is left to it.
uint32_t ReductionFor(double scale) {
  return scale >= 64 ? 8 : scale >= 32 ? 4 : scale >= 8 ? 2 : 1;
}

}  // namespace

ImageSize ImageReader::Open(Bytes file, const ImageOptions& options, uint64_t key) {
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
  geometry_ = DrawGeometry(options, header.size, key);
  size_ = options.size.value_or(header.size);
  return size_;
}

void ImageReader::Decode(uint8_t* out) {
  const std::unique_ptr<Codec> codec = std::move(codec_);
  const Codec::Header& header = codec->header();
  const ImageSize window{static_cast<uint32_t>(geometry_.height),
                         static_cast<uint32_t>(geometry_.width)};
  const bool blends = !options_.nearest && window != size_;
  if (blends && header.GivesIndices(options_) && header.palette != Codec::Palette::kOwnIndices) {
    throw Mismatch(MismatchCause::kBlendedIndices);
  }
  if (blends && header.lossless && options_.mask_check == ImageOptions::MaskCheck::kNamed) {
    throw Mismatch(MismatchCause::kBlendedMask);
  }
  const bool checks = blends && MayBeMask(header);

  const double height = window.height, width = window.width;
  const double scale = std::min(height / size_.height, width / size_.width);
  const uint32_t reduction = blends ? std::min(header.largest_reduction, ReductionFor(scale)) : 1;
  const Interval rows{double{1} * geometry_.top / reduction, height / reduction};
  const Interval columns{double{1} * geometry_.left / reduction, width / reduction};
  if (strip_.size() > kMostKeptBytes) strip_ = std::vector<uint8_t>();
  if (resizer_.held_bytes() > kMostKeptBytes) resizer_ = {};
  resizer_.Begin(options_, rows, columns, size_, geometry_.flipped, out,
                 checks ? &detector_ : nullptr);
  codec->Decode(options_, reduction, rows, columns, strip_, resizer_);
  resizer_.Finish();

  // A small window of a picture may hold just one hard edge, so the whole image decides.
  if (checks && detector_.SawMask() && (window == header.size || WholeImageIsMask())) {
    throw Mismatch(MismatchCause::kBlendedMask);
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
  const Interval rows(0, geometry_.stored_height), columns(0, geometry_.stored_width);
  ImageOptions options = options_;
  options.nearest = true;
  uint8_t unused_pixel[8];
  resizer_.Begin(options, rows, columns, {1, 1}, false, unused_pixel, &detector_);
  codec->Decode(options, 1, rows, columns, strip_, resizer_);
  return detector_.SawMask();
}

}  // namespace fastrec
