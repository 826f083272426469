// What the kernels for columnwise decoding work on: one entry of each record in a group.
#pragma once

#include "base/bytes.h"

namespace fastrec {

// The bytes to expect of a canonical entry of under 128 bytes, with a given key and kind of list:
//   0a <size> 0a <key size> <key> 12 <feature size> <kind's tag> <list size> 0a <value size>
struct EntryPattern {
  static constexpr size_t kLongestKey = 44;
  static constexpr size_t kHeadWords = (4 + kLongestKey) / 8;
  static_assert(kHeadWords % 2 == 0, "Words are loaded in pairs");
  static_assert(2 + kLongestKey + 16 <= kSlack, "The tail's pair starts 2 + key size bytes in");

  // With a `tag` of 0, the feature may be anything.
  EntryPattern(Bytes key, uint8_t tag) : key_size(key.size) {
    uint8_t bytes[sizeof head] = {0x0a, static_cast<uint8_t>(key.size + 4), 0x0a,
                                  static_cast<uint8_t>(key.size)};
    Copy(bytes + 4, key);
    std::memcpy(head, bytes, sizeof head);
    std::memset(head_mask, 0xff, 4 + key.size);
    // From the lowest byte: two that the head has checked, 12 04 <kind's tag> 02 0a 00.
    tail = 0x000a020004120000 | uint64_t{tag} << 32;
    tail_mask = tag ? 0xffffffffffff0000 : 0xff0000;
  }

  uint64_t key_size;
  uint64_t head[kHeadWords], head_mask[kHeadWords] = {};  // To the key's end, for an empty feature.
  uint64_t tail, tail_mask;  // The 8 bytes before the values, for an empty list.
};

struct alignas(64) EntryGroup {
  static constexpr size_t kMost = 32, kMultiple = 8;

  uint64_t at[kMost], end[kMost];  // The addresses of each record's next entry, and of its end.
  uint64_t value_bytes[kMost];     // Of the values in the entry before `at`,
  uint64_t word[kMost];            // and their first 8 bytes.
  size_t count;                    // Of records: a multiple of kMultiple.
};

}  // namespace fastrec
