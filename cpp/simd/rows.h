#pragma once

#include "base/bytes.h"

namespace fastrec {

// Rows of pixels, `stride` bytes apart.
template <class Byte>
struct Rows {
  Byte* data;
  size_t stride;

  Byte* operator[](size_t row) const { return data + row * stride; }
};

}  // namespace fastrec
