// What to read into one output, and in which form.
//
// The values of one Feature make a *cell*. A record has one cell for a column, or, in a feature
// list, one for each *step*.
#pragma once

#include <optional>
#include <string>

#include "example/example.h"
#include "example/mismatch.h"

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

enum class Encoding {
  kList,     // The Feature's values are the cell's.
  kRaw,      // Its one bytes value is the cell's memory.
  kTensor,   // Its one bytes value is a TensorProto.
  kLength,   // No Feature: the length of another column.
  kPayload,  // No Feature: the record itself.
  kOffset,   // No Feature: where the record starts.
};

// What becomes of a length that varies.
struct Varying {
  bool padded = false;  // Or else ragged.
  std::optional<uint64_t> max_length;
  bool truncate = false;

  // How much to keep of this length.
  uint64_t Admit(uint64_t length) const {
    if (!max_length || length <= *max_length) return length;
    if (!truncate) throw Mismatch(Problem::kTooLong, static_cast<int64_t>(length));
    return *max_length;
  }
};

struct NamedDimension {
  size_t axis;
  std::string key;  // The feature that holds its size.
};

struct Column {
  Encoding encoding = Encoding::kList;
  Type type = Type::kInt64;
  bool big_endian = false;
  std::string key;

  Shape shape;        // Of a cell, with -1 for each dimension that varies.
  bool free = false;  // The first dimension is however much there is.
  std::vector<NamedDimension> named;
  Varying cell;

  bool sequence = false;    // Reads the feature list.
  bool or_feature = false;  // Failing that, cuts the feature into steps.
  bool required = false;    // An absent feature list is an error.
  Varying steps;

  // A missing cell's value and the padding. Numbers as one string of memory, bytes one by one.
  std::vector<std::string> default_value;
  std::string pad;

  size_t length_of = 0;  // For kLength, the column.

  bool reads_feature() const { return encoding <= Encoding::kTensor; }
  bool cells_vary() const { return free || !named.empty(); }
  bool cells_ragged() const { return free && !cell.padded; }
  bool steps_ragged() const { return sequence && !steps.padded; }

  // Whether each row has a size that is known ahead, and can be written in its final place.
  bool dense() const { return encoding != Encoding::kLength && !sequence && !cells_vary(); }

  // The kind of list that the column reads.
  Kind kind() const {
    using enum Type;
    if (encoding != Encoding::kList || type == kBytes) return Kind::kBytes;
    const bool real = type == kFloat32 || type == kFloat64 || type == kFloat16 || type == kBfloat16;
    return real ? Kind::kFloat : Kind::kInt64;
  }
};

// The number of elements in a shape, leaving out dimensions of -1. kUnbounded on overflow.
template <class Dimensions>
uint64_t ElementsOf(const Dimensions& shape) {
  uint64_t count = 1;
  for (const int64_t size : shape) count = Times(count, size < 0 ? 1 : static_cast<uint64_t>(size));
  return count;
}

}  // namespace fastrec
