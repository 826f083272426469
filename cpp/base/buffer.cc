#include "base/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/fork.h"
#include "base/sync.h"

namespace fastrec {
namespace {

constexpr size_t kLargestBuffer = size_t{1} << 46;
constexpr size_t kMostIdleBytes = size_t{96} << 20;
constexpr size_t kLargestCached = size_t{4} << 20;
constexpr size_t kHugePage = size_t{2} << 20;

// Sizes are rounded up to one of eight classes per power of two, each with its own free list.
struct SizeClass {
  size_t list;
  size_t capacity;
};
constexpr size_t kSizeClasses = 8 * 48;

// For 1000: 999 is 0b1111100111, whose top four bits are 15 at shift 6, so the capacity is 16 << 6.
SizeClass ClassOf(size_t size) {
  const size_t last = std::max<size_t>(size, 64) - 1;
  const size_t shift = static_cast<size_t>(std::bit_width(last)) - 4;
  const size_t top_bits = last >> shift;  // From 8 to 15.
  return {8 * shift + top_bits - 8, (top_bits + 1) << shift};
}

void AskForHugePages([[maybe_unused]] uint8_t* data, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
  const size_t gap = -reinterpret_cast<uintptr_t>(data) % kHugePage;
  if (size >= gap + kHugePage) madvise(data + gap, size - gap, MADV_HUGEPAGE);
#endif
}

// malloc keeps freed blocks of up to 32 MiB resident, and often cannot use them again: each thread
// has its own heap, and small blocks settle in the gaps.
void ReturnPagesToSystem(uint8_t* data, size_t size) {
  constexpr size_t kPage = 64 << 10;  // A multiple of every system's.
  const size_t gap = -reinterpret_cast<uintptr_t>(data) % kPage;
  if (size >= 16 * kPage) madvise(data + gap, (size - gap) / kPage * kPage, MADV_DONTNEED);
}

}  // namespace

// Stands just before a buffer's data, so that the data pointer alone is enough to free it.
struct alignas(kAlignment) Buffer::Header {
  std::shared_ptr<Pool::FreeLists> owner;  // Null while on a free list.
  size_t capacity;
  void* block;  // From malloc.
  Header* next_idle = nullptr;
  std::atomic<size_t> holders{1};  // The Buffers that share it.

  static Header* Of(void* data) { return static_cast<Header*>(data) - 1; }
  uint8_t* data() { return reinterpret_cast<uint8_t*>(this + 1); }

  // Aligned by hand: glibc's posix_memalign needs more than it hands out, so it cannot use a block
  // that it has freed for the next one of that size, and a loop of single batches grows the heap.
  static Header* Create(size_t capacity) {
    auto* block =
        static_cast<uint8_t*>(std::malloc(kAlignment + sizeof(Header) + capacity + kSlack));
    if (!block) throw NoMemory(capacity);
    const size_t gap = -reinterpret_cast<uintptr_t>(block) % kAlignment;
    auto* header = new (block + gap) Header{nullptr, capacity, block};
    AskForHugePages(header->data(), capacity);
    return header;
  }
  void Destroy() {
    void* const memory = block;
    this->~Header();
    std::free(memory);
  }
};

class Pool::FreeLists {
 public:
  using Header = Buffer::Header;

  Header* Take(size_t list) {
    if (fork_.forked()) return nullptr;
    const auto lock = Acquire(mutex_);
    resting_ = false;
    Header* header = idle_[list];
    if (header) {
      idle_[list] = header->next_idle;
      idle_bytes_ -= header->capacity;
    }
    return header;
  }

  void Put(Header* header) {
    if (fork_.forked()) return header->Destroy();
    const auto lock = Acquire(mutex_);
    if (closed_) return header->Destroy();
    if (resting_ && idle_bytes_ + header->capacity > kMostIdleBytes) return Discard(header);
    // At the limit all lists are emptied. Refusing just this buffer would let sizes that nobody
    // asks for any more hold the whole allowance.
    EmptyIfOverLimit();
    header->next_idle = std::exchange(idle_[ClassOf(header->capacity).list], header);
    idle_bytes_ += header->capacity;
  }

  void Rest() {
    if (fork_.forked()) return;
    const auto lock = Acquire(mutex_);
    resting_ = true;
    EmptyIfOverLimit();
  }

  void Close() {
    if (fork_.forked()) return;
    const auto lock = Acquire(mutex_);
    closed_ = true;
    Empty();
  }

 private:
  static void Discard(Header* header) {
    ReturnPagesToSystem(header->data(), header->capacity);
    header->Destroy();
  }

  void EmptyIfOverLimit() {
    if (idle_bytes_ <= kMostIdleBytes) return;
    for (Header*& header : idle_) {
      while (header) Discard(std::exchange(header, header->next_idle));
    }
    idle_bytes_ = 0;
  }

  void Empty() {
    for (Header*& header : idle_) {
      while (header) std::exchange(header, header->next_idle)->Destroy();
    }
    idle_bytes_ = 0;
  }

  ForkWatch fork_;
  std::mutex mutex_;
  std::array<Header*, kSizeClasses> idle_{};
  size_t idle_bytes_ = 0;
  bool resting_ = false, closed_ = false;
};

void Allowance::Take(uint64_t bytes) {
  uint64_t before = count;
  do {
    if (before + bytes > limit) throw Exceeded{taken + bytes};
  } while (!count.compare_exchange_weak(before, before + bytes));
  taken += bytes;
}

Pool::Pool() : free_lists_(std::make_shared<FreeLists>()), owns_lists_(true) {}

Pool::Pool(Pool& shared, Allowance* allowance)
    : free_lists_(shared.free_lists_), allowance_(allowance) {}

Pool::~Pool() {
  if (owns_lists_) free_lists_->Close();
}

void Pool::Rest() { free_lists_->Rest(); }

Buffer::Buffer(Pool& pool, size_t capacity) {
  if (capacity > kLargestBuffer) throw NoMemory(capacity);
  const SizeClass size = ClassOf(capacity);
  if (pool.allowance_) pool.allowance_->Take(size.capacity);
  Header* header = pool.free_lists_->Take(size.list);
  if (!header) header = Header::Create(size.capacity);
  header->owner = pool.free_lists_;
  data_ = header->data();
}

Buffer Buffer::CopyOf(Pool& pool, Bytes bytes) {
  Buffer buffer(pool, bytes.size);
  Copy(buffer.data(), bytes);
  return buffer;
}

size_t Buffer::capacity() const { return data_ ? Header::Of(data_)->capacity : 0; }

Buffer Buffer::Share() const {
  ++Header::Of(data_)->holders;
  Buffer shared;
  shared.data_ = data_;
  return shared;
}

void Buffer::Free(void* data) {
  Header* header = Header::Of(data);
  if (header->holders != 1) {
    if (--header->holders != 0) return;
    header->holders = 1;  // The others let go meanwhile.
  }
  const auto owner = std::move(header->owner);
  owner->Put(header);
}

void GrowingBuffer::Reserve(Pool& pool, size_t more) {
  if (more < capacity_ - size_) return;
  if (more > kLargestBuffer) throw NoMemory(more);
  const size_t needed = std::max(size_ + more + 1, 2 * capacity_);
  // Keeping to a few sizes makes the pool hand back memory that is still in the cache.
  Buffer larger(pool, needed <= kLargestCached ? std::bit_ceil(needed) : needed);
  Copy(larger.data(), bytes());
  buffer_ = std::move(larger);
  capacity_ = buffer_.capacity();
}

Buffer GrowingBuffer::Take() {
  size_ = capacity_ = 0;
  return std::move(buffer_);
}

// Pages double in size up to the largest. A large allocation gets a page to itself.
uint8_t* Arena::AllocateInNewPage(Pool& pool, size_t count) {
  const size_t page = std::min(std::max<size_t>(capacity_, 256), largest_page_);
  const bool shares_page = count <= page / 4;
  const Buffer& added = pages_.emplace_back(pool, shares_page ? page : count);
  capacity_ += added.capacity();
  if (shares_page) {
    next_ = added.data() + count;
    left_ = added.capacity() - count;
  }
  return added.data();
}

void Arena::Clear() {
  pages_.clear();
  next_ = nullptr;
  left_ = capacity_ = 0;
}

}  // namespace fastrec
