// A vocabulary's strings in their order, end to end. Pickles store this form.
//
// Each follows its size, which is one byte, or else the byte ff and a uint32. An integer is held as
// its decimal digits, which are also what TensorFlow hashes.
#pragma once

#include <charconv>
#include <string>

#include "base/bytes.h"

namespace fastrec {

// Why some entries make no vocabulary. They are numbered from 0.
struct BadEntry {
  enum class Cause { kRepeated, kNoInteger, kCarriageReturn } cause;
  std::string text;
  uint64_t number, earlier = 0;
};

class Decimal {
 public:
  Bytes Of(int64_t value) {
    return Bytes::Of({digits_, std::to_chars(digits_, std::end(digits_), value).ptr});
  }

 private:
  char digits_[20];
};

void AppendEntry(Bytes entry, std::string& entries);

// One for each line, less a byte order mark and blank lines at the end. Throws a BadEntry.
std::string EntriesOfLines(Bytes text, bool integers);

[[gnu::always_inline]] inline Bytes EntryAt(const uint8_t* at) {
  if (at[0] != 0xff) [[likely]] {
    return {at + 1, at[0]};
  }
  return {at + 5, Load<uint32_t>(at + 1)};
}

// Throws std::invalid_argument unless the last one ends with them.
uint64_t CountEntries(Bytes entries);

}  // namespace fastrec
