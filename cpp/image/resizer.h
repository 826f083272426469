// Resizes and flips an image whose rows arrive from the top, so that it is never held whole.
//
// Bilinear resizing is antialiased: an output pixel is an average under a triangle that is at least
// two input pixels wide, and two output pixels wide when reducing. As in Pillow, rows are resized
// first and rounded, and then blended.
#pragma once

#include "image/mask_detector.h"
#include "image/window.h"
#include "simd/resize.h"

namespace fastrec {

// An extent of an axis in input pixels. Its ends fall within pixels if the decoder has reduced.
struct Interval {
  Interval(double start, double extent);

  double begin, length;
  uint32_t first, count;  // The whole pixels that it touches.
};

// One thread's, reused from image to image.
class Resizer {
 public:
  // The inputs will be the pixels that `rows` and `columns` touch. A `detector` is shown them all.
  // Throws std::bad_alloc.
  void Begin(const ImageOptions& options, Interval rows, Interval columns, ImageSize size,
             bool flip, uint8_t* out, MaskDetector* detector = nullptr);

  // The bytes that must be readable from the start of each input row.
  size_t readable_bytes() const;

  size_t held_bytes() const { return memory_.size() + sizeof(int32_t) * sums_.size(); }

  // Never throws, so decoders may call it under setjmp.
  void Push(Rows<const uint8_t> rows, size_t count);
  void Finish();

 private:
  struct Filter {
    size_t taps = 0;
    std::vector<uint32_t> firsts, counts;
    std::vector<int16_t> weights;

    void MakeNearest(Interval in, uint32_t outputs, bool reversed);
    void MakeBilinear(Interval in, uint32_t outputs, bool reversed);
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
