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
  enum class Crop { kNone, kRandomResized, kCenter };

  std::optional<ImageSize> size;  // Or else as stored. A crop needs one.
  bool exact = false;             // An image of another size is a mismatch, and is not resized.
  uint32_t channels = 3;          // Grey, grey and alpha, RGB, or RGB and alpha.
  bool sixteen_bits = false;      // Of the output's samples.
  bool nearest = false;           // Or else bilinear.
  bool flip = false;              // Left to right, half of the time.

  Crop crop = Crop::kNone;
  std::array<double, 2> scale{}, ratio{};  // The ranges of kRandomResized.
  double fraction = 1;                     // For kCenter.
};

// What is done to one image, in the order of a Geometry output.
struct Geometry {
  int32_t top = 0, left = 0, height = 0, width = 0;
  int32_t flipped = 0;
  int32_t stored_height = 0, stored_width = 0;

  bool operator==(const Geometry&) const = default;
};

// `key` stands for the seed, the epoch and the record. Images of one size get the same flip from it
// whatever their crops, and the same window under the same crop.
Geometry DrawGeometry(const ImageOptions& options, ImageSize stored, uint64_t key);

}  // namespace fastrec
