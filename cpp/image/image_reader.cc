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

}  // namespace

ImageSize ImageReader::Open(Bytes file, const ImageOptions& options, uint64_t key) {
  codec_ = OpenImage(file);
  options_ = &options;
  const Codec::Header& header = codec_->header();
  const auto [height, width] = header.size;
  if (uint64_t{height} * width > kMostPixels || std::max(height, width) > kLongestSide) {
    throw Mismatch(MismatchCause::kImageTooLarge, 0, {height, width});
  }
  if (header.sixteen_bits && !options.sixteen_bits) throw Mismatch(MismatchCause::kImageDepth);
  if (options.exact && options.size != header.size) {
    throw Mismatch(MismatchCause::kImageSize, 0, {height, width});
  }
  geometry_ = DrawGeometry(options, header.size, key);
  size_ = options.size.value_or(header.size);
  if (header.palette && options.channels == 1 && options.size && !options.nearest) {
    const ImageSize window{static_cast<uint32_t>(geometry_.height),
                           static_cast<uint32_t>(geometry_.width)};
    if (window != size_) throw Mismatch(MismatchCause::kBlendedIndices);
  }
  return size_;
}

void ImageReader::Decode(uint8_t* out) {
  const std::unique_ptr<Codec> codec = std::move(codec_);
  uint32_t reduction = options_->nearest ? 1 : codec->header().largest_reduction;
  const double height = geometry_.height, width = geometry_.width;
  while (reduction > 1 && (height / reduction < size_.height || width / reduction < size_.width)) {
    reduction /= 2;
  }
  const Interval rows{double{1} * geometry_.top / reduction, height / reduction};
  const Interval columns{double{1} * geometry_.left / reduction, width / reduction};
  if (strip_.size() > kMostKeptBytes) strip_ = std::vector<uint8_t>();
  if (resizer_.held_bytes() > kMostKeptBytes) resizer_ = {};
  resizer_.Begin(*options_, rows, columns, size_, geometry_.flipped, out);
  codec->Decode(*options_, reduction, rows, columns, strip_, resizer_);
  resizer_.Finish();
}

}  // namespace fastrec
