#include "io/local_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace fastrec {

namespace {

void Compare(const FileInfo& info, const struct stat& found) {
#ifdef __APPLE__
  const timespec& time = found.st_mtimespec;
#else
  const timespec& time = found.st_mtim;
#endif
  const FileVersion version{static_cast<uint64_t>(found.st_size), found.st_ino,
                            int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec};
  if (version != FileVersion{info.size, info.inode, info.modified_ns}) {
    info.changes->Note(info.number, version);
  }
}

void CompareOpen(const FileInfo& info, int descriptor) {
  struct stat found;
  if (info.changes && fstat(descriptor, &found) == 0) Compare(info, found);
}

}  // namespace

void FileInfo::NoteChangesAtPath() const {
  struct stat found;
  if (changes && stat(path.c_str(), &found) == 0) Compare(*this, found);
}

void LocalFile::NoteChanges() { CompareOpen(info_, descriptor_); }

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
  CompareOpen(info_, opened);
  if (descriptor_.compare_exchange_strong(known, opened)) return opened;
  close(opened);  // Another thread was quicker.
  return known;
}

void LocalFile::Read(uint64_t offset, uint64_t size, uint8_t* to) {
  constexpr uint64_t kLargestRead = 1 << 30;
  if (info_.remote) return info_.remote->Read({info_.number, offset, size}, to);
  if (info_.mapping) info_.mapping->CountRead(size);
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

const uint8_t* LocalFile::Mapped() {
  if (!mapped_ && may_map_) {
    mapped_ = info_.mapping->Of(descriptor(), Mapping::Order::kAny);
    if (!mapped_) may_map_ = false;
  }
  return mapped_;
}

void LocalFile::Prefetch(uint64_t offset, uint64_t size) {
  if (info_.remote) return info_.remote->Ask({info_.number, offset, size});
#ifdef POSIX_FADV_WILLNEED
  posix_fadvise(descriptor(), static_cast<off_t>(offset), static_cast<off_t>(size),
                POSIX_FADV_WILLNEED);
#endif
}

}  // namespace fastrec
