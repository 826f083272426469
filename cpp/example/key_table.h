// Finds a key among those of a schema, as quickly in one order of keys as in any other.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"

namespace fastrec {

class KeyTable {
  // A key's first and last eight bytes and its size: all of it, up to 16 bytes.
  struct Print {
    uint64_t head = 0, tail = 0, size = 0;

    static Print Of(Bytes key) {
      if (key.size <= 8) return {Load<uint64_t>(key.data) & LowBytes(key.size), 0, key.size};
      return {Load<uint64_t>(key.data), Load<uint64_t>(key.end() - 8), key.size};
    }
    size_t Home(uint64_t multiplier, int shift) const {
      return ((head + std::rotl(tail, 29)) * multiplier) >> shift;
    }
  };
  struct Slot {
    Print print;
    uint32_t number = UINT32_MAX;
  };

 public:
  static constexpr uint32_t kAbsent = UINT32_MAX;

  // What a search needs, small enough to stay in registers.
  struct View {
    const Slot* slots;
    const std::string* keys;
    uint64_t multiplier;
    int shift;

    // The key's place in the list, or kAbsent. The key must lie in a Buffer.
    [[gnu::always_inline]] uint32_t Find(Bytes key) const {
      const Print print = Print::Of(key);
      for (const Slot* slot = slots + print.Home(multiplier, shift);; ++slot) {
        const bool alike = ((slot->print.head ^ print.head) | (slot->print.tail ^ print.tail) |
                            (slot->print.size ^ print.size)) == 0;
        if (alike && (key.size <= 16 || key.text() == keys[slot->number])) return slot->number;
        if (slot->number == kAbsent) return kAbsent;
      }
    }
  };

  KeyTable() = default;
  explicit KeyTable(std::vector<std::string> keys);  // They must be distinct.

  View view() const { return {slots_.data(), keys_.data(), multiplier_, shift_}; }

 private:
  size_t Fill(uint64_t multiplier);

  std::vector<std::string> keys_;
  std::vector<Slot> slots_;  // Long enough that a search ends without wrapping around.
  uint64_t multiplier_ = 0;
  int shift_ = 0;
};

}  // namespace fastrec
