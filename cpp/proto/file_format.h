// Tells from its first bytes that a bytes value is a whole file, and not an array's memory.
#pragma once

#include "base/bytes.h"

namespace fastrec {

struct FileFormat {
  std::string_view name;  // Empty if there is none. It is static.

  // The signature has five bytes or more, too many for numbers to match by chance. A shorter one
  // may explain a mismatch, but must never cause one.
  bool certain = false;
};

FileFormat FileFormatOf(Bytes value);

}  // namespace fastrec
