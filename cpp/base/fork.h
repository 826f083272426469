// Tells objects that they have been copied into a forked child, where their threads are gone and
// their locks may be held for ever.
#pragma once

#include <pthread.h>

#include <atomic>

namespace fastrec {

class ForkWatch {
 public:
  ForkWatch() {
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, [] { ++forks_; });
    born_ = forks_;
  }

  bool forked() const { return forks_.load(std::memory_order_relaxed) != born_; }

 private:
  static inline std::atomic<unsigned> forks_{0};
  unsigned born_;
};

}  // namespace fastrec
