// Views of bytes, and unaligned little-endian loads.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace fastrec {

static_assert(std::endian::native == std::endian::little, "fastrec needs a little-endian CPU");

// Every Buffer has this many readable bytes past its end. Parsers rely on it to load whole words
// and vectors without a bounds check, so whatever they parse must lie in a Buffer.
inline constexpr size_t kSlack = 64;

// A size, count or offset with no bound.
inline constexpr uint64_t kUnbounded = UINT64_MAX;

// From `begin` up to `end`.
struct Range {
  uint64_t begin = 0, end = 0;
  uint64_t size() const { return end - begin; }
};

// Bytes that something else owns.
struct Bytes {
  const uint8_t* data = nullptr;
  size_t size = 0;

  static Bytes Of(std::string_view text) {
    return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
  }
  const uint8_t* end() const { return data + size; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data), size}; }
};

// `count` items of `size` bytes, each `stride` bytes after the one before.
struct Strided {
  const uint8_t* first = nullptr;
  size_t size = 0, stride = 0, count = 0;

  void CopyTo(uint8_t* to) const {
    constexpr size_t kAhead = 1024;
    for (size_t item = 0; item < count; ++item, to += size) {
      // Short copies do not set off the CPU's own prefetching.
      for (size_t i = 0; i < size; i += 64) __builtin_prefetch(to + kAhead + i, 1);
      std::memcpy(to, first + item * stride, size);
    }
  }
};

template <class T>
T Load(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void Store(uint8_t* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// memcpy that also accepts the null pointer of an empty view.
inline void Copy(uint8_t* to, Bytes from) {
  if (from.size != 0) std::memcpy(to, from.data, from.size);
}

// a * b, or kUnbounded on overflow: a size that no allocation and no comparison accepts.
inline uint64_t Times(uint64_t a, uint64_t b) {
  uint64_t product;
  return __builtin_mul_overflow(a, b, &product) ? kUnbounded : product;
}

}  // namespace fastrec
