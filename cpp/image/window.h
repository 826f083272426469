// Which part of an image is taken. Released seeds depend on the draws: they must never change.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace fastrec {

struct ImageSize {
  uint32_t height = 0, width = 0;

  bool operator==(const ImageSize&) const = default;
};

struct ImageOptions {
  enum class Crop { kNone, kRandomResized, kCenter, kLetterbox };
  // Each value is the radius of its filter.
  enum class Resample { kNearest = 0, kBilinear = 1, kBicubic = 2, kLanczos = 3 };
  // Which lossless images are refused if they look like masks and would be blended. With kNamed,
  // all are, however they look.
  enum class MaskCheck { kNone, kGrey, kAll, kNamed };
  // What one channel gives of a PNG whose palette is all grey.
  enum class GreyPalette { kIndices, kLevels, kRefused };

  std::optional<ImageSize> size;  // Or else as stored. A crop needs one.
  bool exact = false;             // An image of another size is a mismatch, and is not resized.
  uint32_t channels = 3;          // Grey, grey and alpha, RGB, or RGB and alpha. 0 is as stored.
  bool sixteen_bits = false;      // Of the output's samples.
  bool flip = false;              // Left to right, half of the time.
  uint64_t view = 0;              // Each view has windows and flips of its own.
  Resample resample = Resample::kBilinear;
  MaskCheck mask_check = MaskCheck::kNone;
  GreyPalette grey_palette = GreyPalette::kIndices;
  bool as_tensorflow = false;  // Converts depths, and colour to grey, as tf.io.decode_image does.

  Crop crop = Crop::kNone;
  std::array<double, 2> scale{}, ratio{};  // The ranges of kRandomResized.
  double fraction = 1;                     // For kCenter.
  uint16_t fill = 0;                       // For kLetterbox.
};

// What is done to one image, in the order of a Geometry output.
struct Geometry {
  int32_t top = 0, left = 0, height = 0, width = 0;
  int32_t flipped = 0;
  int32_t stored_height = 0, stored_width = 0;
};

// Part of an axis, in stored pixels.
struct Extent {
  double begin = 0, length = 0;

  bool operator==(const Extent&) const = default;
};

// The part of an image that its output shows. That of a central crop may cut through pixels, and
// that of a letterbox reaches past the image.
struct Window {
  Extent rows, columns;
  bool flipped = false;
  ImageSize stored;

  Geometry Rounded() const;
  bool operator==(const Window&) const = default;
};

// `key` stands for the seed, the epoch and the record. Images of one size get the same flip from it
// whatever their crops, and the same window under the same crop.
Window DrawWindow(const ImageOptions& options, ImageSize stored, uint64_t key);

// Whether one size is the other's times some factor, rounded either way.
bool SameProportions(ImageSize one, ImageSize other);

// The same part of an image that is stored in another size. A random crop keeps to whole pixels.
Window Rescaled(const Window& window, ImageSize stored, ImageOptions::Crop crop);

}  // namespace fastrec
