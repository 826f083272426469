// Which files have been seen to differ from what they were when a pass began. Whether that is an
// error, a warning or mere growth is for the caller to find out, before it hands on another batch.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

namespace fastrec {

struct FileVersion {
  uint64_t size = 0, inode = 0;
  int64_t modified_ns = 0;

  bool operator==(const FileVersion&) const = default;
};

// Thread-safe.
class ChangeLog {
 public:
  // Each version of a file is logged once.
  void Note(uint64_t file, const FileVersion& found) {
    const std::lock_guard lock(mutex_);
    const auto [known, is_new] = versions_.try_emplace(file, found);
    if (!is_new && std::exchange(known->second, found) == found) return;
    files_.push_back(file);
    pending_ = true;
  }

  bool pending() const { return pending_.load(std::memory_order_acquire); }

  std::vector<uint64_t> Take() {
    const std::lock_guard lock(mutex_);
    pending_ = false;
    return std::exchange(files_, {});
  }

 private:
  std::mutex mutex_;
  std::map<uint64_t, FileVersion> versions_;
  std::vector<uint64_t> files_;
  std::atomic<bool> pending_{false};
};

}  // namespace fastrec
