#include "ids/vocabulary.h"

#include <sys/mman.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "ids/farm_hash.h"

namespace fastrec {
namespace {

[[gnu::always_inline]] inline bool SameString(Bytes a, Bytes b) {
  if (a.size != b.size) return false;
  if (a.size < 8 || a.size > 16) return a.text() == b.text();
  return Load<uint64_t>(a.data) == Load<uint64_t>(b.data) &&
         Load<uint64_t>(a.end() - 8) == Load<uint64_t>(b.end() - 8);
}

uint8_t TagOf(uint64_t hash) { return std::max<uint8_t>(static_cast<uint8_t>(hash), 1); }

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

inline uint64_t Vocabulary::Line::Matches(uint8_t tag) const {
  constexpr uint64_t kOnes = 0x01010101010101;
  const uint64_t differences =
      Load<uint64_t>(reinterpret_cast<const uint8_t*>(this)) ^ (kOnes * tag);
  return (differences - kOnes) & ~differences & (kOnes << 7);
}

inline Vocabulary::Line* Vocabulary::Home(uint64_t hash) const {
  return lines_ + static_cast<uint64_t>((static_cast<__uint128_t>(hash) * line_count_) >> 64);
}

// It ends, because some line is never full.
int64_t Vocabulary::Search(Bytes string, uint64_t hash) const {
  for (Line* line = Home(hash);; line = After(line)) {
    for (uint64_t matches = line->Matches(TagOf(hash)); matches != 0; matches &= matches - 1) {
      const int at = std::countr_zero(matches) / 8;
      if (line->tags[at] != 0 && SameString(EntryOf(line->slots[at]), string))
        return line->slots[at].number;
    }
    if (!line->overflows) return kUnknown;
  }
}

void Vocabulary::Index() {
  table_ = Zeros(line_count_ * sizeof(Line));
  lines_ = reinterpret_cast<Line*>(table_.get());
  const uint8_t *at = entries_.get(), *ahead = at;
  for (uint32_t number = 0; number < size_;) {
    uint64_t hashes[kAtOnce];
    const std::span some(hashes, std::min<uint64_t>(kAtOnce, size_ - number));
    for (uint64_t& hash : some) {
      __builtin_prefetch(Home(hash = FarmHash(EntryAt(ahead))), 1);
      ahead = EntryAt(ahead).end();
    }
    for (const uint64_t hash : some) {
      const Bytes entry = EntryAt(at);
      if (const int64_t earlier = Search(entry, hash); earlier != kUnknown) {
        throw BadEntry{BadEntry::Cause::kRepeated, std::string(entry.text()), number,
                       static_cast<uint64_t>(earlier)};
      }
      Line* line = Home(hash);
      for (; line->Matches(0) == 0; line = After(line)) line->overflows = true;
      const int free = std::countr_zero(line->Matches(0)) / 8;
      line->tags[free] = TagOf(hash);
      line->slots[free] = {static_cast<uint32_t>(at - entries_.get()), number++};
      at = entry.end();
    }
  }
}

void Vocabulary::Find(std::span<const Bytes> strings, const uint64_t* hashes,
                      int64_t* numbers) const {
  Line* lines[kAtOnce];
  const Slot* guesses[kAtOnce];  // The first with the string's tag, if there is one.
  size_t open[kAtOnce], left = strings.size();
  for (size_t i = 0; i < left; ++i) {
    __builtin_prefetch(lines[i] = Home(hashes[i]));
    open[i] = i;
  }
  while (left != 0) {
    for (const size_t i : std::span(open, std::exchange(left, 0))) {
      if (const uint64_t matches = lines[i]->Matches(TagOf(hashes[i]))) [[likely]] {
        guesses[i] = lines[i]->slots + std::countr_zero(matches) / 8;
        __builtin_prefetch(entries_.get() + guesses[i]->offset);
        __builtin_prefetch(entries_.get() + guesses[i]->offset + strings[i].size);
      } else if (lines[i]->overflows) {
        __builtin_prefetch(lines[i] = After(lines[i]));
        open[left++] = i;
      } else {
        guesses[i] = nullptr;
      }
    }
  }
  for (size_t i = 0; i < strings.size(); ++i) {
    const Slot* const guess = guesses[i];
    numbers[i] = !guess                                    ? kUnknown
                 : SameString(EntryOf(*guess), strings[i]) ? guess->number
                                                           : Search(strings[i], hashes[i]);
  }
}

}  // namespace fastrec
