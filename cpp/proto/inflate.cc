#include "proto/inflate.h"

#include <algorithm>
#include <stdexcept>

#include "proto/mismatch.h"

#ifdef FASTREC_ZLIB
#define ZLIB_CONST
#include <zlib.h>
#endif

namespace fastrec {

Inflater::Inflater(Pool& pool) : pool_(pool) {}
Inflater::~Inflater() = default;

#ifdef FASTREC_ZLIB

namespace {

constexpr size_t kHeadRoom = 16;  // For the field's tag and size, which are known last.
constexpr size_t kLeastRoom = 4 << 10, kMostAtOnce = 1 << 30, kMostKeptBytes = 16 << 20;

[[noreturn]] void ThrowBroken(const char* reason) {
  Mismatch mismatch(MismatchCause::kBrokenZlib);
  mismatch.detail = reason;
  throw mismatch;
}

// Writes a field's tag and size just before its content.
Bytes AsField(uint8_t* content, uint64_t size) {
  uint8_t head[kHeadRoom] = {static_cast<uint8_t>(DelimitedTag(1))};
  size_t used = 1;
  uint64_t left = size;
  for (; left >= 0x80; left >>= 7) head[used++] = static_cast<uint8_t>(left | 0x80);
  head[used++] = static_cast<uint8_t>(left);
  Copy(content - used, {head, used});
  return {content - used, used + size};
}

}  // namespace

struct Inflater::Stream : z_stream {
  Stream() : z_stream{} {
    if (inflateInit(this) != Z_OK) throw std::bad_alloc();
  }
  ~Stream() { inflateEnd(this); }
};

Inflater::Stream& Inflater::Start(Bytes value) {
  if (!stream_) stream_ = std::make_unique<Stream>();
  inflateReset(stream_.get());
  stream_->next_in = value.data;
  return *stream_;
}

bool Inflater::Inflates(Bytes value, uint64_t limit) {
  z_stream& stream = Start(value);
  uint8_t discarded[16 << 10];
  int status = Z_OK;
  while (status == Z_OK && stream.total_out <= limit) {
    stream.next_out = discarded;
    stream.avail_out = sizeof discarded;
    stream.avail_in =
        static_cast<uInt>(std::min(static_cast<size_t>(value.end() - stream.next_in), kMostAtOnce));
    status = inflate(&stream, Z_NO_FLUSH);
  }
  return status == Z_STREAM_END && stream.next_in == value.end();
}

List Inflater::Inflate(Bytes value, uint64_t limit) {
  z_stream& stream = Start(value);
  if (list_.size() > kMostKeptBytes) list_ = {};
  list_.Truncate(0);
  list_.Extend(pool_, kHeadRoom);
  auto unread = [&] { return static_cast<size_t>(value.end() - stream.next_in); };

  uint64_t size = 0;
  for (int status = Z_OK; status != Z_STREAM_END;) {
    // One byte past the limit shows that the value is over it.
    const size_t room = std::min<uint64_t>(
        {std::max<uint64_t>({size, 4 * value.size, kLeastRoom}), kMostAtOnce, limit - size + 1});
    stream.next_out = list_.Extend(pool_, room);
    stream.avail_out = static_cast<uInt>(room);
    stream.avail_in = static_cast<uInt>(std::min(unread(), kMostAtOnce));
    status = inflate(&stream, Z_NO_FLUSH);
    size += room - stream.avail_out;
    list_.Truncate(kHeadRoom + size);
    if (size > limit) throw Mismatch(MismatchCause::kInflatesTooFar, static_cast<int64_t>(limit));
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status == Z_BUF_ERROR) ThrowBroken("it is cut short");
    if (status != Z_OK && status != Z_STREAM_END) {
      ThrowBroken(stream.msg ? stream.msg : "it needs a dictionary");
    }
  }
  if (unread() != 0) ThrowBroken("other bytes follow its end");
  return {Kind::kBytes, AsField(stream.next_out - size, size)};
}

#else

struct Inflater::Stream {};

bool Inflater::Inflates(Bytes, uint64_t) { return false; }

List Inflater::Inflate(Bytes, uint64_t) { throw std::logic_error("this build has no zlib"); }

#endif

}  // namespace fastrec
