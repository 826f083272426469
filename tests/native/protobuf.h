// Writes protobuf for the native tests, without the encoder of the core.
#pragma once

#include <string>

#include "proto/wire.h"

namespace fastrec {

inline std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

inline std::string Delimited(unsigned number, const std::string& content, bool long_size = false) {
  std::string size = Varint(content.size());
  if (long_size) {
    size.back() = static_cast<char>(size.back() | 128);
    size += '\0';
  }
  return static_cast<char>(DelimitedTag(number)) + size + content;
}

}  // namespace fastrec
