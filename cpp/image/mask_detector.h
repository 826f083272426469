// Tells a mask, whose samples are classes, from a picture, whose samples are brightness.
//
// A picture's edges are soft: many of its samples lie strictly between their two neighbours. A
// mask jumps from one class to the next. Steps of 1 count for nothing, since blending them makes no
// third value. A speckled mask has many samples between their neighbours by chance, but it still
// has only a few levels, far apart.
#pragma once

#include <array>

#include "simd/resize.h"

namespace fastrec {

// One thread's, reused from image to image.
class MaskDetector {
 public:
  // Throws std::bad_alloc.
  void Begin(size_t width, size_t channels, bool sixteen_bits);

  // Takes the next rows. Never throws, and returns at once when it has plainly seen a picture.
  void Push(Rows<const uint8_t> rows, size_t count);

  bool SawMask() const;

 private:
  static constexpr size_t kManyLevels = 16;  // As many as a picture of 4 bits has.

  template <class Sample>
  void PushRow(const uint8_t* row);
  template <class Sample>
  void NoteLevels(const uint8_t* row);
  bool SawPicture() const;

  size_t width_ = 0, channels_ = 0, rows_ = 0;
  bool sixteen_bits_ = false;
  std::vector<uint8_t> last_rows_;  // Two, which take turns.
  uint64_t jumps_ = 0;              // Pairs of neighbours that are more than 1 apart.
  uint64_t slopes_ = 0;             // Samples that lie strictly between their neighbours.
  std::array<uint16_t, kManyLevels> levels_{};
  size_t level_count_ = 0;
};

}  // namespace fastrec
