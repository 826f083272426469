// Our JPEG decoder against libjpeg-turbo.
#pragma once

#include "image/codec.h"
#include "support.h"

namespace fastrec {

// A window of the image, which `key` chooses. Empty if the image is refused or large.
inline std::vector<uint8_t> WindowOf(Bytes file, JpegDecoder decoder, uint64_t key,
                                     Workspace& work) {
  ImageOptions options;
  options.channels = key % 5 == 0 ? 1 : 3;
  options.crop = key % 3 == 0 ? ImageOptions::Crop::kNone : ImageOptions::Crop::kRandomResized;
  options.scale = {0.001, 1};
  options.ratio = {0.1, 10};
  try {
    const std::unique_ptr<Codec> codec = OpenJpeg(file, decoder);
    const ImageSize stored = codec->header().size;
    if (uint64_t{stored.height} * stored.width > 1 << 21) return {};
    const Window window = DrawWindow(options, stored, key);
    const Interval rows(window.rows, 0, stored.height), columns(window.columns, 0, stored.width);
    const size_t stride = size_t{columns.count} * options.channels;
    std::vector<uint8_t> pixels(rows.count * stride);
    work.resizer.Begin(options, rows, columns, {rows.count, columns.count}, false,
                       {pixels.data(), stride});
    codec->Decode(options, rows, columns, work);
    return pixels;
  } catch (const Mismatch&) {
    return {};
  }
}

// Whatever our decoder takes, with any kernels, the library takes too, and gives the same pixels.
// Returns whether ours took it.
inline bool CompareWithLibrary(Bytes file, uint64_t key) {
  static Workspace used;
  Workspace fresh;  // Its memory is no larger than this image needs, for the sanitizers.
  const std::vector<uint8_t> ours = WindowOf(file, JpegDecoder::kOwn, key, fresh);
  for (const JpegKernels* kernels : SupportedJpegKernels()) {
    used.baseline.Use(*kernels);
    CHECK(ours == WindowOf(file, JpegDecoder::kOwn, key, used));
  }
  const std::vector<uint8_t> theirs = WindowOf(file, JpegDecoder::kLibrary, key, used);
  CHECK(theirs == (ours.empty() ? WindowOf(file, JpegDecoder::kEither, key, used) : ours));
  return !ours.empty();
}

}  // namespace fastrec
