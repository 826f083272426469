#include "io/remote_reads.h"

#include "io/pipe.h"

namespace fastrec {
namespace {

constexpr size_t kMostRemembered = 4096;

}  // namespace

void RemoteReads::Ask(Extent extent) {
  const std::lock_guard lock(mutex_);
  Asked(extent, false);
}

void RemoteReads::Read(Extent extent, uint8_t* to) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Request> request = Asked(extent, true);
  fetched_.wait(lock, [&] { return request->done || closed_; });
  unread_.erase(extent);
  if (!request->done || request->data.size() != extent.size) throw PipeError{extent.file};
  lock.unlock();
  Copy(to, Bytes::Of(request->data));
}

std::shared_ptr<RemoteReads::Request> RemoteReads::Asked(Extent extent, bool is_urgent) {
  if (const auto found = unread_.find(extent); found != unread_.end()) return found->second;
  if (recent_.size() == kMostRemembered) {
    unread_.erase(recent_.front());
    recent_.pop_front();
  }
  recent_.push_back(extent);
  auto request = unread_[extent] = std::make_shared<Request>(Request{extent});
  queue_.insert(is_urgent ? queue_.begin() : queue_.end(), request);
  queued_.notify_one();
  return request;
}

std::shared_ptr<RemoteReads::Request> RemoteReads::Next() {
  std::unique_lock lock(mutex_);
  queued_.wait(lock, [&] { return !queue_.empty() || closed_; });
  if (closed_) return nullptr;
  std::shared_ptr<Request> request = std::move(queue_.front());
  queue_.pop_front();
  return request;
}

void RemoteReads::Finish(Request& request, Bytes data) {
  std::string copy(data.text());
  const std::lock_guard lock(mutex_);
  request.data = std::move(copy);
  request.done = true;
  fetched_.notify_all();
}

void RemoteReads::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  unread_.clear(), queue_.clear();
  queued_.notify_all();
  fetched_.notify_all();
}

}  // namespace fastrec
