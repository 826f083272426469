// Some consecutive bytes of a Pipe, which stay readable whatever the pipe releases meanwhile.
#pragma once

#include <vector>

#include "base/buffer.h"
#include "io/byte_source.h"

namespace fastrec {

// It shares the pipe's pages, so making one copies nothing, and reading it takes no lock.
class PageSpan final : public ByteSource {
 public:
  // A Buffer that holds the file's bytes from `begin` to `end`.
  struct Window {
    Buffer buffer;
    uint64_t begin, end;
  };

  uint64_t begin() const { return begin_; }
  bool empty() const { return begin_ == end_; }

  uint64_t Reach(uint64_t offset) override { return offset < end_ ? offset : end_; }

  // Throws PipeError for bytes that it lacks: the pipe was closed before they were asked for.
  void Read(uint64_t offset, uint64_t size, uint8_t* to) override;

  // All its bytes in one piece. If they lie in one finished page, it is that page and not a copy.
  Window Join(Pool& pool);

 private:
  friend class Pipe;

  uint64_t file_ = 0;
  uint64_t begin_ = 0, end_ = 0;
  std::vector<Buffer> pages_;
  uint64_t pages_begin_ = 0, page_bytes_ = 1;
  bool finished_ = false;  // The pipe writer will write no more to the last page.
};

}  // namespace fastrec
