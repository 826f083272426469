#include "ids/vocabulary.h"

#include <sys/mman.h>

#include <stdexcept>

#include "ids/farm_hash.h"

namespace fastrec {
namespace {

[[gnu::always_inline]] inline bool SameString(Bytes a, Bytes b) {
  if (a.size != b.size) return false;
  if (a.size < 8 || a.size > 16) return a.text() == b.text();
  return Load<uint64_t>(a.data) == Load<uint64_t>(b.data) &&
         Load<uint64_t>(a.end() - 8) == Load<uint64_t>(b.end() - 8);
}

}  // namespace

void Vocabulary::Unmap::operator()(uint8_t* memory) const { munmap(memory, size); }

Vocabulary::Memory Vocabulary::Zeros(size_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  madvise(memory, size, MADV_HUGEPAGE);  // With small pages, each search misses the TLB too.
#endif
  return {static_cast<uint8_t*>(memory), Unmap{size}};
}

Vocabulary::Vocabulary(std::string&& entries)
    : size_(CountEntries(Bytes::Of(entries))), bytes_(entries.size()) {
  if (bytes_ > kMostBytes) throw std::length_error("a vocabulary must be under 4 GiB");
  entries_ = Zeros(bytes_ + 1);
  Copy(entries_.get(), Bytes::Of(entries));
  std::string().swap(entries);
  Index();
}

inline uint64_t* Vocabulary::Home(uint64_t hash) const {
  return slots_ + static_cast<uint64_t>((static_cast<__uint128_t>(hash) * capacity_) >> 64);
}

// The first from here on that agrees with the hash, or is empty.
inline uint64_t* Vocabulary::NextWithHash(uint64_t* slot, uint64_t hash) const {
  for (;; ++slot) {
    if (slot == slots_ + capacity_) slot = slots_;
    if (((*slot ^ hash) & hash_mask_) == 0 || *slot == 0) return slot;
  }
}

// Its own, or the empty one where it would go. NextWithHash has given `from`.
inline uint64_t* Vocabulary::SlotOf(Bytes string, uint64_t hash, uint64_t* from) const {
  while (*from != 0 && !SameString(EntryAt(EntryOf(*from)), string))
    from = NextWithHash(from + 1, hash);
  return from;
}

void Vocabulary::Index() {
  table_ = Zeros(capacity_ * sizeof(uint64_t));
  slots_ = reinterpret_cast<uint64_t*>(table_.get());
  const uint8_t *at = entries_.get(), *ahead = at;
  for (uint64_t number = 0; number < size_;) {
    uint64_t hashes[kAtOnce];
    const std::span some(hashes, std::min<uint64_t>(kAtOnce, size_ - number));
    for (uint64_t& hash : some) {
      __builtin_prefetch(Home(hash = FarmHash(EntryAt(ahead))), 1);
      ahead = EntryAt(ahead).end();
    }
    for (const uint64_t hash : some) {
      const Bytes entry = EntryAt(at);
      uint64_t& slot = *SlotOf(entry, hash, NextWithHash(Home(hash), hash));
      if (slot != 0) {
        throw BadEntry{BadEntry::Cause::kRepeated, std::string(entry.text()), number,
                       static_cast<uint64_t>(NumberOf(slot))};
      }
      slot = static_cast<uint64_t>(at - entries_.get()) << offset_shift_ | (hash & hash_mask_) |
             ++number;
      at = entry.end();
    }
  }
}

void Vocabulary::Find(std::span<const Bytes> strings, const uint64_t* hashes,
                      int64_t* numbers) const {
  uint64_t* slots[kAtOnce];
  const size_t count = strings.size();
  for (size_t i = 0; i < count; ++i) __builtin_prefetch(slots[i] = Home(hashes[i]));
  for (size_t i = 0; i < count; ++i) {
    slots[i] = NextWithHash(slots[i], hashes[i]);
    __builtin_prefetch(EntryOf(*slots[i]));
    __builtin_prefetch(EntryOf(*slots[i]) + strings[i].size);
  }
  for (size_t i = 0; i < count; ++i)
    numbers[i] = NumberOf(*SlotOf(strings[i], hashes[i], slots[i]));
}

}  // namespace fastrec
