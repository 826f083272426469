// Finds the place of a string among millions. Immutable, and shared by all threads.
//
// It is a hash table with linear probing. A *slot* is one word. From the top, it has the offset of
// an entry, as many bits of that entry's hash as there is room for, and its number plus one. So a
// search mostly touches two cache lines, the slot's and the entry's. Both miss the cache, and
// `Find` therefore asks for those of many strings before it waits for any.
#pragma once

#include <memory>
#include <span>

#include "ids/entries.h"

namespace fastrec {

class Vocabulary {
 public:
  static constexpr size_t kAtOnce = 64;
  static constexpr int64_t kUnknown = -1;
  static constexpr uint64_t kMostBytes = UINT32_MAX;

  // Frees the entries before it makes the table. Throws a BadEntry.
  explicit Vocabulary(std::string&& entries);

  uint64_t size() const { return size_; }
  Bytes entries() const { return {entries_.get(), bytes_}; }

  // For up to kAtOnce strings, with their FarmHashes.
  void Find(std::span<const Bytes> strings, const uint64_t* hashes, int64_t* numbers) const;

 private:
  struct Unmap {
    size_t size;
    void operator()(uint8_t* memory) const;
  };
  using Memory = std::unique_ptr<uint8_t[], Unmap>;

  static Memory Zeros(size_t size);
  void Index();
  uint64_t* Home(uint64_t hash) const;
  uint64_t* NextWithHash(uint64_t* slot, uint64_t hash) const;
  uint64_t* SlotOf(Bytes string, uint64_t hash, uint64_t* from) const;
  const uint8_t* EntryOf(uint64_t slot) const { return entries_.get() + (slot >> offset_shift_); }
  int64_t NumberOf(uint64_t slot) const { return static_cast<int64_t>(slot & number_mask_) - 1; }

  const uint64_t size_, bytes_;
  const int offset_shift_ = std::countl_zero(bytes_ | 1);
  const uint64_t number_mask_ = std::bit_ceil(size_ + 1) - 1;
  const uint64_t hash_mask_ = ((uint64_t{1} << offset_shift_) - 1) & ~number_mask_;
  const uint64_t capacity_ = size_ + size_ / 2 + 1;
  Memory entries_, table_;
  uint64_t* slots_ = nullptr;  // 0 is an empty one.
};

}  // namespace fastrec
