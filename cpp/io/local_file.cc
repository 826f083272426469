#include "io/local_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace fastrec {

LocalFile::~LocalFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

int LocalFile::descriptor() {
  int known = descriptor_;
  if (known >= 0) return known;
  int opened;
  do {
    opened = open(info_.path.c_str(), O_RDONLY | O_CLOEXEC);
  } while (opened < 0 && errno == EINTR);
  if (opened < 0) throw FileError{info_.number, errno};
  if (descriptor_.compare_exchange_strong(known, opened)) return opened;
  close(opened);  // Another thread was quicker.
  return known;
}

void LocalFile::Read(uint64_t offset, uint64_t size, uint8_t* to) {
  constexpr uint64_t kLargestRead = 1 << 30;
  while (size != 0) {
    const ssize_t got =
        pread(descriptor(), to, std::min(size, kLargestRead), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) throw FileError{info_.number, got < 0 ? errno : 0};
    to += got;
    offset += static_cast<uint64_t>(got);
    size -= static_cast<uint64_t>(got);
  }
}

void LocalFile::Prefetch([[maybe_unused]] uint64_t offset, [[maybe_unused]] uint64_t size) {
#ifdef POSIX_FADV_WILLNEED
  posix_fadvise(descriptor(), static_cast<off_t>(offset), static_cast<off_t>(size),
                POSIX_FADV_WILLNEED);
#endif
}

}  // namespace fastrec
