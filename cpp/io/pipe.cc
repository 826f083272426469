#include "io/pipe.h"

#include <algorithm>

namespace fastrec {

Pipe::Pipe(std::shared_ptr<Pool> pool, uint64_t file, uint64_t first_offset, uint64_t read_ahead,
           bool inflated)
    : pool_(std::move(pool)),
      file_(file),
      read_ahead_(read_ahead),
      inflated_(inflated),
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
  chunks_.push_back({std::move(copy), arrived_, arrived_ + bytes.size});
  arrived_ += bytes.size;
  DropReleased();
  changed_.notify_all();
  changed_.wait(lock, [&] { return arrived_ < wanted_ + read_ahead_ || wants_trust_ || closed_; });
  return !closed_;
}

void Pipe::End(Ending ending) {
  std::lock_guard lock(mutex_);
  if (ending_ == Ending::kNotYet) ending_ = ending;
  changed_.notify_all();
}

bool Pipe::wants_trust() {
  std::lock_guard lock(mutex_);
  return wants_trust_;
}

void Pipe::SetTrust(Trust trust) {
  std::lock_guard lock(mutex_);
  trust_ = trust;
  wants_trust_ = false;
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
  ending_ = Ending::kError;
  chunks_.clear();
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
  if (closed_) throw PipeError{file_};
  auto chunk = std::partition_point(chunks_.begin(), chunks_.end(),
                                    [&](const Chunk& c) { return c.end <= offset; });
  for (; size != 0; ++chunk) {
    const uint64_t count = std::min(size, chunk->end - offset);
    Copy(to, {chunk->buffer.data() + (offset - chunk->begin), count});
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
  if (ending_ == Ending::kError) throw PipeError{file_};
  return ending_ == Ending::kBroken;
}

Trust Pipe::AwaitTrust() {
  std::unique_lock lock(mutex_);
  wants_trust_ = !trust_;
  changed_.notify_all();
  changed_.wait(lock, [&] { return trust_ || ending_ != Ending::kNotYet; });
  if (!trust_ && ending_ != Ending::kClean) throw PipeError{file_};
  return trust_.value_or(Trust{});
}

void Pipe::DropReleased() {
  while (!chunks_.empty() && chunks_.front().end <= released_) chunks_.pop_front();
}

}  // namespace fastrec
