#include "io/pipe.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>

namespace fastrec {

Pipe::Pipe(std::shared_ptr<Pool> pool, uint64_t file, uint64_t first_offset, uint64_t read_ahead,
           bool inflated, uint64_t page_bytes)
    : pool_(std::move(pool)),
      file_(file),
      read_ahead_(read_ahead),
      inflated_(inflated),
      page_bytes_(page_bytes),
      pages_begin_(first_offset),
      arrived_(first_offset),
      wanted_(first_offset),
      released_(first_offset) {}

bool Pipe::AwaitDemand() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return demanded_ || closed_; });
  return !closed_;
}

bool Pipe::Push(Bytes bytes) {
  std::unique_lock lock(mutex_);
  if (closed_) return false;
  const uint64_t used = (arrived_ - pages_begin_) % page_bytes_;
  const Buffer unfinished = used != 0 ? pages_.back().Share() : Buffer();
  lock.unlock();

  // No reader looks past `arrived_`, so the copying needs no lock.
  uint64_t at = unfinished.data() ? std::min<uint64_t>(bytes.size, page_bytes_ - used) : 0;
  if (at != 0) Copy(unfinished.data() + used, {bytes.data, at});
  std::vector<Buffer> added;
  for (; at < bytes.size; at += page_bytes_) {
    Copy(added.emplace_back(*pool_, page_bytes_).data(),
         {bytes.data + at, std::min<uint64_t>(bytes.size - at, page_bytes_)});
  }

  lock.lock();
  return Append(std::move(added), bytes.size, lock);
}

bool Pipe::Append(std::vector<Buffer> pages, uint64_t size, std::unique_lock<std::mutex>& lock) {
  if (closed_) return false;
  std::ranges::move(pages, std::back_inserter(pages_));
  arrived_ += size;
  DropReleased();
  changed_.notify_all();
  changed_.wait(lock, [&] { return arrived_ < wanted_ + read_ahead_ || wants_trust_ || closed_; });
  return !closed_;
}

void Pipe::End(Ending ending) {
  std::lock_guard lock(mutex_);
  if (ending_ == Ending::kNotYet) ending_ = ending;
  DropReleased();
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
  pages_.clear();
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
  std::unique_lock lock(mutex_);
  if (closed_) throw PipeError{file_};
  PageSpan page_span = PageSpanOf(offset, offset + size);
  lock.unlock();
  page_span.Read(offset, size, to);
}

PageSpan Pipe::Take(uint64_t begin, uint64_t end) {
  std::lock_guard lock(mutex_);
  return PageSpanOf(begin, end);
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

PageSpan Pipe::PageSpanOf(uint64_t begin, uint64_t end) const {
  PageSpan page_span;
  page_span.file_ = file_;
  begin = std::max(begin, pages_begin_);
  end = std::min(end, arrived_);
  if (pages_.empty() || begin >= end) return page_span;
  page_span.begin_ = begin;
  page_span.end_ = end;
  page_span.page_bytes_ = page_bytes_;
  uint64_t page = (begin - pages_begin_) / page_bytes_;
  uint64_t offset = page_span.pages_begin_ = pages_begin_ + page * page_bytes_;
  for (; offset < end; offset += page_bytes_) page_span.pages_.push_back(pages_[page++].Share());
  page_span.finished_ = offset <= arrived_ || ending_ != Ending::kNotYet;
  return page_span;
}

void Pipe::DropReleased() {
  if (ending_ != Ending::kNotYet && released_ >= arrived_) return pages_.clear();
  while (!pages_.empty() && pages_begin_ + page_bytes_ <= std::min(released_, arrived_)) {
    pages_.pop_front();
    pages_begin_ += page_bytes_;
  }
}

}  // namespace fastrec
