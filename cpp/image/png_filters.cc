#include "image/png_filters.h"

#include <array>

namespace fastrec {
namespace {

// A pixel's channels side by side, in the compiler's own vectors, which every target has. Besides
// doing the channels at once, they choose without branches, which a photograph makes unpredictable.
using Pixel = int16_t __attribute__((vector_size(16)));
using PixelBytes = uint8_t __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));

// Reads four bytes, whatever the pixel's size.
Pixel LoadPixel(const uint8_t* from) {
  using Wide = int16_t __attribute__((vector_size(32)));
  const auto bytes = reinterpret_cast<PixelBytes>(Words{Load<uint32_t>(from)});
  const Wide wide = __builtin_convertvector(bytes, Wide);
  return Load<Pixel>(reinterpret_cast<const uint8_t*>(&wide));
}

// Of the three neighbours, the nearest to left + above - corner. That is the greater of left and
// above if the corner lies far enough below them, the lesser if far enough above, or else the
// corner.
Pixel Paeth(Pixel left, Pixel above, Pixel corner) {
  const Pixel low = left < above ? left : above, high = left < above ? above : left;
  const Pixel pivot = 3 * corner - above - left;
  return pivot > low ? (high > pivot ? corner : low) : high;
}

template <size_t kPixelBytes, class Guess>
void AddGuesses(uint8_t* row, const uint8_t* above, size_t size, Guess guess) {
  Pixel left{}, corner{};
  for (size_t at = 0; at < size; at += kPixelBytes) {
    const Pixel over = LoadPixel(above + at);
    // Adding as bytes wraps around, and leaves the upper halves zero.
    left = reinterpret_cast<Pixel>(reinterpret_cast<PixelBytes>(LoadPixel(row + at)) +
                                   reinterpret_cast<PixelBytes>(guess(left, over, corner)));
    corner = over;
    const uint64_t samples = Load<uint64_t>(reinterpret_cast<const uint8_t*>(&left));
    for (size_t channel = 0; channel < kPixelBytes; ++channel) {
      row[at + channel] = static_cast<uint8_t>(samples >> 16 * channel);
    }
  }
}

template <size_t kPixelBytes>
void UnfilterRows(Rows<uint8_t> rows, size_t count) {
  const size_t size = rows.stride - 1;
  for (size_t number = 0; number < count; ++number) {
    uint8_t* row = rows[number];
    const uint8_t* above = row - rows.stride;
    const auto add = [&](auto guess) { AddGuesses<kPixelBytes>(row, above, size, guess); };
    switch (row[-1]) {
      case kLeft:
        add([](Pixel left, Pixel, Pixel) { return left; });
        break;
      case kAbove:
        for (size_t at = 0; at < size; ++at) row[at] = static_cast<uint8_t>(row[at] + above[at]);
        break;
      case kAverage:
        add([](Pixel left, Pixel over, Pixel) { return (left + over) >> 1; });
        break;
      case kPaeth:
        add([](Pixel left, Pixel over, Pixel corner) { return Paeth(left, over, corner); });
        break;
    }
  }
}

}  // namespace

void Unfilter(Rows<uint8_t> rows, size_t count, size_t pixel_bytes) {
  constexpr std::array kBySize{UnfilterRows<1>, UnfilterRows<2>, UnfilterRows<3>, UnfilterRows<4>};
  kBySize[pixel_bytes - 1](rows, count);
}

}  // namespace fastrec
