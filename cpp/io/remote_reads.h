// Ranges of remote files, which Python threads fetch while the core's threads go on.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/bytes.h"

namespace fastrec {

// Thread-safe.
class RemoteReads {
 public:
  struct Extent {
    uint64_t file, offset, size;
    auto operator<=>(const Extent&) const = default;
  };
  struct Request {
    const Extent extent;
    std::string data{};
    bool done = false;
  };

  // Has it fetched, for a Read of just that extent.
  void Ask(Extent extent);

  // Throws PipeError if the fetch has failed, or after Close.
  void Read(Extent extent, uint8_t* to);

  // For the threads that fetch. Next waits, and gives null after Close. Other data than was asked
  // for, such as none, stands for a failure.
  std::shared_ptr<Request> Next();
  void Finish(Request& request, Bytes data);

  void Close();

 private:
  std::shared_ptr<Request> Asked(Extent extent, bool is_urgent);

  std::mutex mutex_;
  std::condition_variable queued_, fetched_;
  std::map<Extent, std::shared_ptr<Request>> unread_;
  std::deque<std::shared_ptr<Request>> queue_;
  std::deque<Extent> recent_;  // What is never read is forgotten after so many others.
  bool closed_ = false;
};

}  // namespace fastrec
