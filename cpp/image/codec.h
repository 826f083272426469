// What the JPEG and PNG decoders have in common. Whatever is wrong with an image throws a Mismatch.
#pragma once

#include <csetjmp>
#include <memory>

#include "image/jpeg_baseline.h"
#include "image/resizer.h"
#include "proto/mismatch.h"

namespace fastrec {

// What decoding works in. One thread's, reused from image to image.
struct Workspace {
  std::vector<uint8_t> strip;
  BaselineDecoder baseline;
  Resizer resizer;

  size_t held_bytes() const { return strip.size() + baseline.held_bytes() + resizer.held_bytes(); }
};

// Decodes one image, whose header it has read on construction.
class Codec {
 public:
  // In a palette of kOwnIndices, each entry is the grey whose level is its index.
  enum class Palette { kNone, kColours, kGreys, kOwnIndices };

  struct Header {
    ImageSize size;
    uint32_t channels = 0;  // As stored. A palette and CMYK count as the colours that they give.
    bool sixteen_bits = false;
    bool lossless = false;
    Palette palette = Palette::kNone;

    bool GivesIndices(const ImageOptions& options) const {
      if (palette == Palette::kNone || options.channels != 1) return false;
      return palette == Palette::kColours ||
             options.grey_palette != ImageOptions::GreyPalette::kLevels;
    }
  };

  virtual ~Codec() = default;
  const Header& header() const { return header_; }

  // Pushes the pixels that `rows` and `columns` touch to the workspace's resizer, in the form that
  // the options ask for. Call once.
  virtual void Decode(const ImageOptions& options, Interval rows, Interval columns,
                      Workspace& work) = 0;

 protected:
  // The libraries leave by longjmp after an error, so `call` must have nothing to destroy.
  template <class Call>
  void Guarded(Call call) {
    if (setjmp(on_error_) != 0) ThrowBroken();
    call();
  }

  [[noreturn]] void ThrowBroken() const {
    if (out_of_memory_) throw std::bad_alloc();
    Mismatch mismatch(MismatchCause::kBrokenImage);
    mismatch.detail = message_;
    throw mismatch;
  }

  Header header_;
  std::jmp_buf on_error_;
  char message_[200] = "";
  bool out_of_memory_ = false;
};

// kOwn fails where kEither would turn to the library; it and kLibrary are for tests.
enum class JpegDecoder { kEither, kOwn, kLibrary };

// Null if fastrec was built without the libraries.
std::unique_ptr<Codec> OpenJpeg(Bytes file, JpegDecoder decoder = JpegDecoder::kEither);
std::unique_ptr<Codec> OpenAnyPng(Bytes file);

// The fast path, with the same pixels and errors as OpenAnyPng. Also null for a PNG of other kinds.
std::unique_ptr<Codec> OpenPlainPng(Bytes file);

inline std::unique_ptr<Codec> OpenPng(Bytes file) {
  std::unique_ptr<Codec> plain = OpenPlainPng(file);
  return plain ? std::move(plain) : OpenAnyPng(file);
}

// The weights of ITU-R 601, rounded as Pillow rounds them.
inline uint32_t GreyOf(uint32_t red, uint32_t green, uint32_t blue) {
  return static_cast<uint32_t>(
      (uint64_t{19595} * red + uint64_t{38470} * green + uint64_t{7471} * blue + 0x8000) >> 16);
}

// Widens 8-bit samples to 16 bits in place, and multiplies them by `factor`.
inline void Widen(uint8_t* samples, size_t count, uint32_t factor) {
  while (count-- != 0) Store(samples + 2 * count, static_cast<uint16_t>(samples[count] * factor));
}

// TensorFlow widens a JPEG's 255 to 65,280, and a PNG's to 65,535.
inline uint32_t JpegWidening(const ImageOptions& options) {
  return options.as_tensorflow ? 256 : 1;
}
inline uint32_t PngWidening(const ImageOptions& options) { return options.as_tensorflow ? 257 : 1; }

}  // namespace fastrec
