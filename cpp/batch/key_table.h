// Finds a key among those of a schema, as quickly in one order of keys as in any other.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace fastrec {

// Sixteen bytes of a key: all of a short one, padded with zeros, or the two ends of a longer one.
// "id" is {0x6469, 0}.
struct Fingerprint {
  static constexpr size_t kLongestShort = 16;

  uint64_t head = 0, tail = 0;

  // The bits that a short key of this size covers: {0xffff, 0} for size 2.
  static Fingerprint MaskFor(size_t key_size) {
    static constexpr auto kMasks = [] {
      std::array<std::array<uint64_t, 2>, kLongestShort + 1> masks{};
      for (size_t size = 0; size < masks.size(); ++size) {
        for (size_t i = 0; i < size; ++i) masks[size][i / 8] |= uint64_t{0xff} << (8 * (i % 8));
      }
      return masks;
    }();
    return {kMasks[key_size][0], kMasks[key_size][1]};
  }

  // These read 16 bytes whatever the key's size.
  static Fingerprint OfShort(Bytes key) {
    const Fingerprint mask = MaskFor(key.size);
    return {Load<uint64_t>(key.data) & mask.head, Load<uint64_t>(key.data + 8) & mask.tail};
  }
  static Fingerprint Of(Bytes key) {
    if (key.size <= kLongestShort) return OfShort(key);
    return {Load<uint64_t>(key.data), Load<uint64_t>(key.end() - 8)};
  }

  // Like Of, but with the middle of a long key mixed in.
  static Fingerprint OfWhole(Bytes key) {
    Fingerprint fingerprint = Of(key);
    for (size_t at = 8; at + 8 < key.size; at += 8) {
      fingerprint.head = std::rotl(fingerprint.head, 19) + Load<uint64_t>(key.data + at);
    }
    return fingerprint;
  }
  auto operator<=>(const Fingerprint&) const = default;
};

// A hash table of key numbers, with linear probing.
class KeyTable {
 public:
  static constexpr uint32_t kAbsent = UINT32_MAX;

  // Finds the slot at which a search starts. A hot loop copies it, to keep it in registers.
  struct Hasher {
    const uint32_t* slots;
    uint64_t multiplier;
    int shift;

    const uint32_t* FirstSlot(Fingerprint fingerprint) const {
      return slots + (((fingerprint.head + std::rotl(fingerprint.tail, 29)) * multiplier) >> shift);
    }
  };

  KeyTable() = default;
  explicit KeyTable(const std::vector<std::string>& keys);  // They must be distinct.

  // The key's index in the list, or kAbsent. The key must lie in a Buffer.
  uint32_t Find(Bytes key) const {
    const Fingerprint fingerprint = FingerprintOf(key);
    const uint32_t* slot = hasher().FirstSlot(fingerprint);
    for (; *slot != kAbsent; ++slot) {
      const Key& known = keys_[*slot];
      if (known.fingerprint != fingerprint || known.text.size() != key.size) continue;
      if (key.size <= Fingerprint::kLongestShort || known.text == key.text()) break;
    }
    return *slot;
  }

  Hasher hasher() const { return {slots_.data(), multiplier_, shift_}; }
  Fingerprint fingerprint(size_t number) const { return keys_[number].fingerprint; }
  size_t size(size_t number) const { return keys_[number].text.size(); }

 private:
  struct Key {
    Fingerprint fingerprint;
    std::string text;
  };
  Fingerprint FingerprintOf(Bytes key) const {
    return middles_matter_ ? Fingerprint::OfWhole(key) : Fingerprint::Of(key);
  }
  void TakeFingerprints();
  size_t Fill(uint64_t multiplier);

  std::vector<Key> keys_;
  std::vector<uint32_t> slots_;  // Long enough that a search ends without wrapping around.
  uint64_t multiplier_ = 0;
  int shift_ = 0;

  // Some keys have the same two ends, as "features/1/normalized" and "features/2/normalized" do.
  // They would all share a slot, so the slower fingerprint is worth its cost.
  bool middles_matter_ = false;
};

}  // namespace fastrec
