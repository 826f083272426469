// From a JPEG or PNG file to the pixels of one cell. Whatever is wrong throws a Mismatch.
#pragma once

#include "image/codec.h"

namespace fastrec {

#ifdef FASTREC_IMAGES
inline constexpr bool kReadsImages = true;
#else
inline constexpr bool kReadsImages = false;
#endif

// A larger image is refused as soon as its header has been read.
inline constexpr uint64_t kMostPixels = uint64_t{1} << 27;
inline constexpr uint32_t kLongestSide = 1 << 20;

// One thread's, with the memory that it works in.
class ImageReader {
 public:
  // Reads the header and draws the window; see DrawGeometry for `key`. Returns the output's size.
  // `file` must outlive the call of Decode.
  ImageSize Open(Bytes file, const ImageOptions& options, uint64_t key);

  // In place of the window that was drawn, takes the part of the open image that `other` shows.
  void TakeWindowOf(const Geometry& other) { geometry_ = Rescaled(other, codec_->header().size); }

  // Decodes no more of the open image than its window needs.
  void Decode(uint8_t* out);

  const Geometry& geometry() const { return geometry_; }
  uint32_t channels() const { return options_.channels; }

 private:
  bool MayBeMask(const Codec::Header& header) const;
  bool WholeImageIsMask();

  std::unique_ptr<Codec> codec_;
  Bytes file_;
  ImageOptions options_;  // With the open image's channels, if they are as stored.
  Geometry geometry_;
  ImageSize size_;
  Resizer resizer_;
  MaskDetector detector_;
  std::vector<uint8_t> strip_;
};

}  // namespace fastrec
