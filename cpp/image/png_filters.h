// Undoes PNG's filters, which store each byte as its difference from a guess.
#pragma once

#include "simd/resize.h"

namespace fastrec {

// The byte before each row. It says what the guess is made from.
enum PngFilter : uint8_t { kNoFilter, kLeft, kAbove, kAverage, kPaeth };

// Works in place on `count` rows, each of which has a valid filter at [-1] and then `stride - 1`
// bytes, in pixels of 1 to 4. A row of zeros must lie before the first, and 3 readable bytes
// after the last.
void Unfilter(Rows<uint8_t> rows, size_t count, size_t pixel_bytes);

}  // namespace fastrec
