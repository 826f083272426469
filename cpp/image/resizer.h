// Resizes and flips an image whose rows arrive from the top, so that it is never held whole.
//
// Resizing is antialiased: when reducing, a filter is as many output pixels wide as it is otherwise
// input pixels wide. As in Pillow, rows are resized first and rounded, and then blended.
#pragma once

#include <cmath>

#include "image/mask_detector.h"
#include "image/window.h"
#include "simd/resize.h"

namespace fastrec {

// How many pixels a filter looks to each side.
constexpr double RadiusOf(ImageOptions::Resample resample) { return static_cast<int>(resample); }

// Whether a window is whole pixels, and has the output's size.
inline bool IsCopy(Extent rows, Extent columns, ImageSize size) {
  return rows == Extent{std::floor(rows.begin), 1.0 * size.height} &&
         columns == Extent{std::floor(columns.begin), 1.0 * size.width};
}

// An extent of an axis, and the whole pixels that its outputs are made from.
struct Interval : Extent {
  Interval(uint32_t start, uint32_t pixels)
      : Interval({1.0 * start, 1.0 * pixels}, 0, start + pixels) {}

  // With those up to `reach` beyond its ends, among the `stored`.
  Interval(Extent extent, double reach, uint32_t stored);

  uint32_t first, count;
};

// One thread's, reused from image to image.
class Resizer {
 public:
  // The inputs will be the pixels that `rows` and `columns` touch. A `detector` is shown them all.
  // Throws std::bad_alloc.
  void Begin(const ImageOptions& options, Interval rows, Interval columns, ImageSize size,
             bool flip, Rows<uint8_t> out, MaskDetector* detector = nullptr);

  // The bytes that must be readable from the start of each input row.
  size_t readable_bytes() const;

  size_t held_bytes() const { return memory_.size() + sizeof(int32_t) * sums_.size(); }

  // Never throws, so decoders may call it under setjmp.
  void Push(Rows<const uint8_t> rows, size_t count);
  void Rewind();  // Forgets the rows that were pushed.
  void Finish();

 private:
  struct Filter {
    size_t taps = 0;
    std::vector<uint32_t> firsts, counts;
    std::vector<int16_t> weights;
    std::vector<double> heights;  // Of one output's taps, while its weights are made.

    void MakeNearest(Interval in, uint32_t outputs, bool reversed);
    void MakeBlending(ImageOptions::Resample resample, Interval in, uint32_t outputs,
                      bool reversed);
    FilterView view() const { return {firsts.size(), taps, firsts.data(), weights.data()}; }
  };

  void PickPixels(const uint8_t* row, uint8_t* to) const;
  void ResizeAcross(Rows<const uint8_t> rows, size_t count, uint8_t* to) const;
  template <class Sample>
  void AddToSums(size_t input_row);
  template <class Sample>
  void StoreSums();

  const ResizeKernels* kernels_ = &ActiveResizeKernels();
  Filter across_, down_;
  std::vector<uint8_t> memory_;
  Rows<uint8_t> resized_{};  // Each input row at the output's width.
  // For a window too tall to hold so: the output's samples, to which each row is added as it comes.
  std::vector<int32_t> sums_;
  Rows<uint8_t> out_{};
  MaskDetector* detector_ = nullptr;
  ImageSize size_;
  size_t channels_ = 0, pixel_bytes_ = 0, input_width_ = 0;
  size_t rows_pushed_ = 0, rows_written_ = 0;
  bool picks_ = false;   // Outputs are single input pixels,
  bool copies_ = false;  // and their rows are the input's as they are.
};

}  // namespace fastrec
