// From an image file to the pixels of one cell. Whatever is wrong throws a Mismatch.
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

// Makes a PNG file of a BMP, GIF or WebP file, or throws a Mismatch. Any thread may call it.
using Converter = std::string(Bytes file, bool keeps_palette);
inline Converter* convert_to_png = nullptr;  // The bindings set it, before any image is read.

// One thread's, with the memory that it works in.
class ImageReader {
 public:
  // Reads the header and draws the window; see DrawWindow for `key`. Returns the output's size.
  // `file` must outlive the call of Decode.
  ImageSize Open(Bytes file, const ImageOptions& options, uint64_t key);

  // In place of the window that was drawn, takes the part of the open image that `other` shows.
  void TakeWindowOf(const Window& other) {
    window_ = Rescaled(other, window_.stored, options_.crop);
  }

  // Decodes no more of the open image than its window needs.
  void Decode(uint8_t* out);

  const Window& window() const { return window_; }
  uint32_t channels() const { return options_.channels; }

 private:
  void Fill(uint8_t* out, size_t bytes) const;
  bool MayBeMask(const Codec::Header& header) const;
  bool WholeImageIsMask();

  std::unique_ptr<Codec> codec_;
  Bytes file_;
  std::string converted_;  // Holds `file_`, if that has been made from a rare format.
  ImageOptions options_;   // With the open image's channels, if they are as stored.
  Window window_;
  ImageSize size_;
  Workspace work_;
  MaskDetector detector_;
};

}  // namespace fastrec
