#include "proto/wire.h"

#include "proto/mismatch.h"
#include "simd/varint.h"

namespace fastrec {
namespace {

constexpr size_t kDeepestGroup = 100;  // As in protobuf.

uint64_t TakeVarint(const uint8_t*& at, const uint8_t* end) {
  uint64_t value;
  const size_t size = DecodeVarint(at, value);
  if (size == 0 || size > static_cast<size_t>(end - at)) ThrowMalformed();
  at += size;
  return value;
}

// The start and the end of a group count as fields of their own here.
Field ReadFlatField(const uint8_t*& at, const uint8_t* end) {
  const uint64_t tag = TakeVarint(at, end);
  if (tag >> 3 == 0 || tag > UINT32_MAX || (tag & 7) > 5) ThrowMalformed();
  const auto type = static_cast<WireType>(tag & 7);
  const uint8_t* start = at;
  uint64_t size = type == WireType::kFixed64 ? 8 : type == WireType::kFixed32 ? 4 : 0;
  if (type == WireType::kVarint) TakeVarint(at, end);
  if (type == WireType::kDelimited) {
    size = TakeVarint(at, end);
    start = at;
  }
  if (size > static_cast<size_t>(end - at)) ThrowMalformed();
  at += size;
  return {tag >> 3, type, {start, static_cast<size_t>(at - start)}};
}

// A loop, not recursion: nesting in a record must not be able to use up the stack.
void SkipGroup(uint64_t number, const uint8_t*& at, const uint8_t* end) {
  uint64_t open[kDeepestGroup] = {number};
  for (size_t depth = 1; depth != 0;) {
    const Field field = ReadFlatField(at, end);
    if (field.type == WireType::kGroupStart) {
      if (depth == kDeepestGroup) ThrowMalformed();
      open[depth++] = field.number;
    } else if (field.type == WireType::kGroupEnd && open[--depth] != field.number) {
      ThrowMalformed();
    }
  }
}

}  // namespace

void ThrowMalformed() { throw Mismatch(MismatchCause::kMalformed); }

int64_t Field::Varint() const {
  uint64_t value;
  DecodeVarint(bytes.data, value);
  return static_cast<int64_t>(value);
}

Field ReadField(const uint8_t*& at, const uint8_t* end) {
  const Field field = ReadFlatField(at, end);
  if (field.type == WireType::kGroupEnd) ThrowMalformed();
  if (field.type == WireType::kGroupStart) SkipGroup(field.number, at, end);
  return field;
}

}  // namespace fastrec
