#include "proto/tensor_proto.h"

#include <algorithm>

#include "proto/convert.h"
#include "proto/example.h"
#include "simd/varint.h"

namespace fastrec {
namespace {

constexpr size_t kMostDimensions = 64;

[[noreturn]] void ThrowNotATensor() { throw Mismatch(MismatchCause::kNotATensor); }

// Where a type's values stand when tensor_content is not used, and how they are written.
struct TypedField {
  uint64_t number;
  WireType unpacked;
};

TypedField FieldFor(Type type) {
  using enum Type;
  switch (type) {
    case kFloat32:
      return {5, WireType::kFixed32};
    case kFloat64:
      return {6, WireType::kFixed64};
    case kBytes:
      return {8, WireType::kDelimited};
    case kComplex64:
      return {9, WireType::kFixed32};
    case kInt64:
      return {10, WireType::kVarint};
    case kBool:
      return {11, WireType::kVarint};
    case kComplex128:
      return {12, WireType::kFixed64};
    case kFloat16:
    case kBfloat16:
      return {13, WireType::kVarint};
    case kUint32:
      return {16, WireType::kVarint};
    case kUint64:
      return {17, WireType::kVarint};
    default:
      return {7, WireType::kVarint};
  }
}

// The integer type that has the same bits as `type` has in its varints.
Type BitsOf(Type type) {
  if (type == Type::kFloat16 || type == Type::kBfloat16) return Type::kUint16;
  return type == Type::kUint64 ? Type::kInt64 : type;
}

void AddDimensions(Bytes message, Shape& shape) {
  ForEachField(message, [&](const Field& field) {
    const bool unknown_rank =
        field.number == 3 && field.type == WireType::kVarint && field.Varint();
    if (unknown_rank) ThrowNotATensor();
    if (!field.IsDelimited(2)) return;
    int64_t size = 0;
    ForEachField(field.bytes, [&](const Field& part) {
      if (part.number == 1 && part.type == WireType::kVarint) size = part.Varint();
    });
    if (size < 0 || shape.size() == kMostDimensions) ThrowNotATensor();
    shape.push_back(size);
  });
}

}  // namespace

TensorProto::TensorProto(Bytes message) : message_(message) {
  int64_t code = 0;
  try {
    ForEachField(message, [&](const Field& field) {
      if (field.number == 1 && field.type == WireType::kVarint) code = field.Varint();
      if (field.IsDelimited(2)) AddDimensions(field.bytes, shape_);
      if (field.IsDelimited(4)) content_ = field.bytes;
    });
  } catch (const Mismatch&) {
    ThrowNotATensor();
  }
  if (code <= 0 || code > UINT8_MAX) ThrowNotATensor();
  type_ = static_cast<Type>(code);
  if (SizeOf(type_) == 0) throw Mismatch(MismatchCause::kTensorType, code);
  const uint64_t count = ElementsOf(shape_);
  const bool fits =
      type_ == Type::kBytes ? count <= content_.size : Times(count, SizeOf(type_)) == content_.size;
  if (content_.size != 0 && !fits) ThrowNotATensor();
}

bool TensorProto::Recognise(Bytes bytes) {
  if (bytes.size < 7 || bytes.data[0] != 0x08 || bytes.data[2] != DelimitedTag(2)) return false;
  try {
    const TensorProto tensor(bytes);
    return tensor.content_.size != 0 && tensor.content_.end() == bytes.end();
  } catch (const Mismatch&) {
    return false;
  }
}

void TensorProto::Decode(uint8_t* out) const {
  const size_t count = ElementsOf(shape_), width = SizeOf(type_);
  if (content_.size != 0) {
    if (type_ == Type::kBytes) return DecodeStringContent(out, count);
    auto not_bool = [](uint8_t byte) { return byte > 1; };
    if (type_ == Type::kBool && std::any_of(content_.data, content_.end(), not_bool))
      ThrowNotATensor();
    return Copy(out, content_);
  }
  // The format lets a writer leave out repeats of the last value, and all values if they are zero.
  size_t size = DecodeTypedFields(out, count * width);
  if (size % width != 0) ThrowNotATensor();
  if (size == 0) std::fill_n(out, count * width, 0);
  for (; size != 0 && size < count * width; size += width) {
    std::memcpy(out + size, out + size - width, width);
  }
}

size_t TensorProto::DecodeTypedFields(uint8_t* out, size_t capacity) const {
  const TypedField typed = FieldFor(type_);
  size_t size = 0;
  auto room = [&](size_t bytes) {
    if (bytes > capacity - size) ThrowNotATensor();
    return out + std::exchange(size, size + bytes);
  };
  std::vector<int64_t> integers;
  ForEachField(message_, [&](const Field& field) {
    if (field.number != typed.number) return;
    if (field.type != typed.unpacked && field.type != WireType::kDelimited) return;
    if (typed.unpacked == WireType::kDelimited) {
      Store(room(sizeof(Bytes)), field.bytes);
    } else if (typed.unpacked == WireType::kVarint) {
      DecodeIntegers({Kind::kInt64, field.bytes}, integers);
      ConvertIntegers(integers, BitsOf(type_), room(integers.size() * SizeOf(type_)));
    } else {
      if (field.bytes.size % (typed.unpacked == WireType::kFixed32 ? 4 : 8) != 0) ThrowNotATensor();
      Copy(room(field.bytes.size), field.bytes);
    }
  });
  return size;
}

// All the lengths as varints, then all the strings.
void TensorProto::DecodeStringContent(uint8_t* out, size_t count) const {
  const uint8_t* at = content_.data;
  auto take = [&](uint64_t size) {
    if (size > static_cast<size_t>(content_.end() - at)) ThrowNotATensor();
    return std::exchange(at, at + size);
  };
  for (size_t i = 0; i < count; ++i) {
    uint64_t length;
    const size_t size = DecodeVarint(at, length);
    take(size != 0 ? size : kUnbounded);
    Store(out + i * sizeof(Bytes), Bytes{nullptr, length});
  }
  for (size_t i = 0; i < count; ++i) {
    const size_t length = Load<Bytes>(out + i * sizeof(Bytes)).size;
    Store(out + i * sizeof(Bytes), Bytes{take(length), length});
  }
  if (at != content_.end()) ThrowNotATensor();
}

}  // namespace fastrec
