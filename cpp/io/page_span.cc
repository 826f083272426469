#include "io/page_span.h"

#include <algorithm>

#include "io/pipe.h"

namespace fastrec {

void PageSpan::Read(uint64_t offset, uint64_t size, uint8_t* to) {
  if (size != 0 && (offset < begin_ || offset + size > end_)) throw PipeError{file_};
  for (uint64_t at = offset - pages_begin_; size != 0;) {
    const uint64_t in_page = at % page_bytes_, count = std::min(size, page_bytes_ - in_page);
    Copy(to, {pages_[at / page_bytes_].data() + in_page, count});
    to += count;
    at += count;
    size -= count;
  }
}

PageSpan::Window PageSpan::Join(Pool& pool) {
  // Parsers read past the end of a record, so they must keep off a page that is being written.
  if (pages_.size() == 1 && finished_) return {pages_[0].Share(), pages_begin_, end_};
  Window window{Buffer(pool, end_ - begin_), begin_, end_};
  Read(begin_, end_ - begin_, window.buffer.data());
  return window;
}

}  // namespace fastrec
