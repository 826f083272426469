// Finds the place of a string among millions. Immutable, and shared by all threads.
//
// It is a hash table of cache lines, each with seven *slots* and a *tag* for each, which is a byte
// of its entry's hash. An entry whose line is full goes to the next. So a search mostly touches one
// line and one entry. Both miss the cache, and `Find` therefore asks for those of many strings
// before it waits for any.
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

  struct Slot {
    uint32_t offset, number;  // Of an entry.
  };
  struct alignas(64) Line {
    static constexpr int kSlots = 7;

    uint64_t Matches(uint8_t tag) const;  // The top bit of each such tag's byte, and some later.

    uint8_t tags[kSlots];  // 0 for an empty slot.
    bool overflows;
    Slot slots[kSlots];
  };

  static Memory Zeros(size_t size);
  void Index();
  Line* Home(uint64_t hash) const;
  Line* After(Line* line) const { return line + 1 == lines_ + line_count_ ? lines_ : line + 1; }
  Bytes EntryOf(Slot slot) const { return EntryAt(entries_.get() + slot.offset); }
  int64_t Search(Bytes string, uint64_t hash) const;

  const uint64_t size_, bytes_;
  const uint64_t line_count_ = size_ / 5 + 1;
  Memory entries_, table_;
  Line* lines_ = nullptr;
};

}  // namespace fastrec
