// Aligned memory, recycled through a pool so that steady reading causes no page faults.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace fastrec {

// TensorFlow uses an array without copying it only if it is aligned like this.
inline constexpr size_t kAlignment = 64;

// Keeps freed buffers for reuse. Thread-safe. Buffers may outlive their pool.
class Pool {
 public:
  Pool();
  Pool(const Pool&) = delete;
  ~Pool();

 private:
  friend class Buffer;
  class FreeLists;
  std::shared_ptr<FreeLists> free_lists_;
};

// Uninitialised memory, aligned to kAlignment and followed by kSlack readable bytes.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Pool& pool, size_t capacity);  // Throws std::bad_alloc.
  Buffer(Buffer&& other) noexcept : data_(other.Release()) {}
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    return *this;
  }
  ~Buffer() {
    if (data_) Free(data_);
  }

  static Buffer CopyOf(Pool& pool, Bytes bytes);

  uint8_t* data() const { return data_; }
  size_t capacity() const;

  // Hands the memory to a new owner, which calls Free once, from any thread, at any later time.
  uint8_t* Release() { return std::exchange(data_, nullptr); }
  static void Free(void* data);

 private:
  friend class Pool;
  struct Header;
  uint8_t* data_ = nullptr;
};

// A Buffer that grows at its end, and may move as it does.
class GrowingBuffer {
 public:
  // Adds `count` bytes, and returns the first of them.
  uint8_t* Extend(Pool& pool, size_t count) {
    if (count >= capacity_ - size_) Reserve(pool, count);
    return buffer_.data() + std::exchange(size_, size_ + count);
  }
  void Reserve(Pool& pool, size_t more);
  void Truncate(size_t size) { size_ = size; }

  size_t size() const { return size_; }
  Bytes bytes() const { return {buffer_.data(), size_}; }
  Buffer Take();

 private:
  Buffer buffer_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

// Many small allocations that never move and are freed together.
class Arena {
 public:
  explicit Arena(size_t largest_page = 256 << 10) : largest_page_(largest_page) {}

  uint8_t* Allocate(Pool& pool, size_t count) {
    if (count >= left_) return AllocateInNewPage(pool, count);
    left_ -= count;
    return std::exchange(next_, next_ + count);
  }
  Bytes Keep(Pool& pool, Bytes bytes) {
    uint8_t* copy = Allocate(pool, bytes.size);
    Copy(copy, bytes);
    return {copy, bytes.size};
  }
  void Clear();

  size_t capacity() const { return capacity_; }

 private:
  uint8_t* AllocateInNewPage(Pool& pool, size_t count);

  std::vector<Buffer> pages_;
  uint8_t* next_ = nullptr;
  size_t left_ = 0;
  size_t capacity_ = 0;
  size_t largest_page_;
};

}  // namespace fastrec
