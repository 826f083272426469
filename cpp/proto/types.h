// The element types and shapes of tensors and of output arrays.
#pragma once

#include <vector>

#include "base/bytes.h"

namespace fastrec {

// The values are TensorFlow's dtype codes. An element of kBytes is a `Bytes`.
enum class Type : uint8_t {
  kFloat32 = 1,
  kFloat64 = 2,
  kInt32 = 3,
  kUint8 = 4,
  kInt16 = 5,
  kInt8 = 6,
  kBytes = 7,
  kComplex64 = 8,
  kInt64 = 9,
  kBool = 10,
  kBfloat16 = 14,
  kUint16 = 17,
  kComplex128 = 18,
  kFloat16 = 19,
  kUint32 = 22,
  kUint64 = 23,
};

constexpr size_t SizeOf(Type type) {
  using enum Type;
  switch (type) {
    case kBool:
    case kInt8:
    case kUint8:
      return 1;
    case kInt16:
    case kUint16:
    case kFloat16:
    case kBfloat16:
      return 2;
    case kInt32:
    case kUint32:
    case kFloat32:
      return 4;
    case kInt64:
    case kUint64:
    case kFloat64:
    case kComplex64:
      return 8;
    case kComplex128:
    case kBytes:
      return 16;
  }
  return 0;
}
static_assert(sizeof(Bytes) == SizeOf(Type::kBytes));

using Shape = std::vector<int64_t>;

// The number of elements in a shape, leaving out dimensions of -1. kUnbounded on overflow.
template <class Dimensions>
uint64_t ElementsOf(const Dimensions& shape) {
  uint64_t count = 1;
  for (const int64_t size : shape) count = Times(count, size < 0 ? 1 : static_cast<uint64_t>(size));
  return count;
}

}  // namespace fastrec
