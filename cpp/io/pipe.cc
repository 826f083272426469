#include "io/pipe.h"

#include <algorithm>

namespace fastrec {

Pipe::Pipe(std::shared_ptr<Pool> pool, uint64_t file, uint64_t first_offset, uint64_t read_ahead)
    : pool_(std::move(pool)),
      file_(file),
      read_ahead_(read_ahead),
      arrived_(first_offset),
      wanted_(first_offset),
      released_(first_offset) {}

bool Pipe::AwaitDemand() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return demanded_ || closed_; });
  return !closed_;
}

bool Pipe::Push(Bytes bytes) {
  Buffer copy = Buffer::CopyOf(*pool_, bytes);
  std::unique_lock lock(mutex_);
  if (closed_) return false;
  blocks_.push_back({std::move(copy), arrived_, arrived_ + bytes.size});
  arrived_ += bytes.size;
  DropReleased();
  changed_.notify_all();
  changed_.wait(lock, [&] { return arrived_ < wanted_ + read_ahead_ || closed_; });
  return !closed_;
}

void Pipe::End(Ending ending) {
  std::lock_guard lock(mutex_);
  if (ending_ == Ending::kNotYet) ending_ = ending;
  changed_.notify_all();
}

void Pipe::Demand() {
  std::lock_guard lock(mutex_);
  demanded_ = true;
  changed_.notify_all();
}

void Pipe::Close() {
  std::lock_guard lock(mutex_);
  closed_ = true;
  ending_ = Ending::kFailed;
  blocks_.clear();
  changed_.notify_all();
}

uint64_t Pipe::Reach(uint64_t offset) {
  std::unique_lock lock(mutex_);
  if (offset > wanted_) {
    wanted_ = std::min(offset, kUnbounded - read_ahead_);
    if (arrived_ < wanted_ + read_ahead_) changed_.notify_all();
  }
  changed_.wait(lock, [&] { return arrived_ >= offset || ending_ != Ending::kNotYet; });
  return std::min(offset, arrived_);
}

void Pipe::Read(uint64_t offset, uint64_t size, uint8_t* to) {
  std::lock_guard lock(mutex_);
  if (closed_) throw FeedError{file_};
  auto block = std::partition_point(blocks_.begin(), blocks_.end(),
                                    [&](const Block& b) { return b.end <= offset; });
  for (; size != 0; ++block) {
    const uint64_t count = std::min(size, block->end - offset);
    Copy(to, {block->buffer.data() + (offset - block->begin), count});
    to += count;
    offset += count;
    size -= count;
  }
}

void Pipe::Release(uint64_t offset) {
  std::lock_guard lock(mutex_);
  released_ = std::max(released_, offset);
  DropReleased();
}

bool Pipe::EndsBroken() {
  std::lock_guard lock(mutex_);
  if (ending_ == Ending::kFailed) throw FeedError{file_};
  return ending_ == Ending::kBroken;
}

void Pipe::DropReleased() {
  while (!blocks_.empty() && blocks_.front().end <= released_) blocks_.pop_front();
}

}  // namespace fastrec
