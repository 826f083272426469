#include "io/mapping.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

namespace fastrec {
namespace {

// Initial-exec, because a signal handler must not make the loader allocate this variable.
[[gnu::tls_model("initial-exec")]] thread_local sigjmp_buf* volatile jump_target = nullptr;
[[gnu::tls_model("initial-exec")]] thread_local void* volatile passed_on = nullptr;
[[gnu::tls_model("initial-exec")]] thread_local volatile bool passing_on = false;
struct sigaction earlier_action;

void OnBusError(int number, siginfo_t* info, void* context) {
  if (jump_target) siglongjmp(*jump_target, 1);
  // The signal is not from our copy, so it is the earlier handler's. That one may hand it back to
  // us, or may have been switched off and do nothing, so that the same instruction faults again.
  const bool sent = info->si_code <= 0;
  const bool comes_back = passing_on || (!sent && passed_on == info->si_addr);
  const auto plain = earlier_action.sa_handler;
  if (plain == SIG_IGN && sent) return;
  if (comes_back || plain == SIG_DFL || plain == SIG_IGN) {
    signal(number, SIG_DFL);
    raise(number);
    return;
  }
  passing_on = true;
  passed_on = sent ? nullptr : info->si_addr;
  if (earlier_action.sa_flags & SA_SIGINFO) {
    earlier_action.sa_sigaction(number, info, context);
  } else {
    plain(number);
  }
  passing_on = false;
}

[[gnu::noinline]] void CopyAll(std::span<const MappedCopy> copies) {
  constexpr size_t kAhead = 16, kLine = 64, kLines = 8;
  for (size_t i = 0; i < copies.size(); ++i) {
    if (i + kAhead < copies.size()) {
      const Bytes soon = copies[i + kAhead].from;
      const size_t size = std::min(soon.size, kLine * kLines);
      for (size_t at = 0; at < size; at += kLine) __builtin_prefetch(soon.data + at);
      __builtin_prefetch(soon.end() - 1);
    }
    Copy(copies[i].to, copies[i].from);
  }
}

}  // namespace

const uint8_t* MapFile(int descriptor, uint64_t size) {
  void* mapping = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (mapping == MAP_FAILED) return nullptr;
  madvise(mapping, size, MADV_RANDOM);
  return static_cast<const uint8_t*>(mapping);
}

void UnmapFile(const uint8_t* mapping, uint64_t size) {
  munmap(const_cast<uint8_t*>(mapping), size);
}

void GuardMappings() {
  struct sigaction ours = {}, found = {};
  if (sigaction(SIGBUS, nullptr, &found) == 0 && found.sa_sigaction == OnBusError) return;
  ours.sa_sigaction = OnBusError;
  ours.sa_flags = SA_SIGINFO | SA_NODEFER;  // The jump out leaves the signal unblocked.
  if (sigaction(SIGBUS, &ours, &found) == 0 && found.sa_sigaction != OnBusError) {
    earlier_action = found;  // Of threads that race to get here, only one finds another handler.
  }
}

bool CopyFromMappings(std::span<const MappedCopy> copies) {
  GuardMappings();  // Python's faulthandler.disable(), for one, takes our handler away.
  sigjmp_buf target;
  if (sigsetjmp(target, 0) != 0) {
    jump_target = nullptr;
    return false;
  }
  jump_target = &target;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  CopyAll(copies);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  jump_target = nullptr;
  return true;
}

void PrefetchMapped(Bytes bytes) {
  static const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const size_t misalignment = reinterpret_cast<uintptr_t>(bytes.data) % page;
  madvise(const_cast<uint8_t*>(bytes.data - misalignment), bytes.size + misalignment,
          MADV_WILLNEED);
}

}  // namespace fastrec
