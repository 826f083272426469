// The protobuf wire format. Input must lie in a Buffer; malformed input throws a Mismatch.
#pragma once

#include "base/bytes.h"

namespace fastrec {

enum class WireType { kVarint, kFixed64, kDelimited, kGroupStart, kGroupEnd, kFixed32 };

// The byte that starts a length-delimited field: 0a for field 1, 12 for 2, 1a for 3.
constexpr uint8_t DelimitedTag(unsigned number) { return static_cast<uint8_t>(number << 3 | 2); }

struct Field {
  uint64_t number;
  WireType type;
  Bytes bytes;  // A delimited field's content, or the encoded value of any other.

  bool IsDelimited(uint64_t wanted) const {
    return number == wanted && type == WireType::kDelimited;
  }
  int64_t Varint() const;
};

[[noreturn]] void ThrowMalformed();

// Reads any field at `at`, and moves past it. A group is passed over whole, with no bytes.
Field ReadField(const uint8_t*& at, const uint8_t* end);

template <class Visit>
void ForEachField(Bytes message, Visit visit) {
  for (const uint8_t* at = message.data; at != message.end();) visit(ReadField(at, message.end()));
}

// The fast path for canonical fields, which are those that every known writer writes: if one with
// this tag starts at `at` and fits, gives its content and moves past it. Otherwise ReadField must
// decide.
[[gnu::always_inline]] inline bool TakeDelimited(const uint8_t*& at, const uint8_t* end,
                                                 uint8_t tag, Bytes& content) {
  if (at[0] != tag) return false;
  const uint8_t* data = at + 2;
  size_t size = at[1];
  if (size >= 0x80) [[unlikely]] {
    size &= 0x7f;
    for (unsigned shift = 7;; shift += 7) {
      const uint8_t byte = *data++;
      size |= size_t{byte & 0x7fu} << shift;
      if (byte < 0x80) break;
      if (shift == 28) return false;
    }
  }
  if (static_cast<ptrdiff_t>(size) > end - data) return false;
  content = {data, size};
  at = data + size;
  return true;
}

// Visits the content of every delimited field with this number, and passes over all others.
template <class Visit>
[[gnu::always_inline]] inline void ForEachDelimited(Bytes message, unsigned number, Visit visit) {
  const uint8_t* const end = message.end();
  for (const uint8_t* at = message.data; at != end;) {
    Bytes content;
    if (!TakeDelimited(at, end, DelimitedTag(number), content)) [[unlikely]] {
      const uint8_t* next = at;  // A copy, so that `at` can stay in a register.
      const Field field = ReadField(next, end);
      at = next;
      if (!field.IsDelimited(number)) continue;
      content = field.bytes;
    }
    visit(content);
  }
}

}  // namespace fastrec
