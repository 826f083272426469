// Uncompressed files that can be read anywhere: on a local or mounted disk, or by RemoteReads.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "io/byte_source.h"
#include "io/change_log.h"
#include "io/mapping.h"
#include "io/remote_reads.h"

namespace fastrec {

struct FileInfo {
  uint64_t number = 0;  // Its index in the caller's list of files.
  std::string path;
  uint64_t size = 0;  // When the pass began. Bytes added since are not read.

  // The rest of its version then, and where to note another. Without a log, nobody looks.
  uint64_t inode = 0;
  int64_t modified_ns = 0;
  std::shared_ptr<ChangeLog> changes{};

  std::shared_ptr<Mapping> mapping{};  // Of `size` bytes, if the caller keeps one between epochs.
  std::shared_ptr<RemoteReads> remote{};  // In place of the path.

  void NoteChangesAtPath() const;
};

struct FileError {
  uint64_t file;
  int code;  // An errno value, or 0 if the file is not as it was when the pass began.
};

// Opens the file on first use. Thread-safe, and but for a ChangeLog lock-free. Throws FileError.
class LocalFile final : public ByteSource {
 public:
  explicit LocalFile(const FileInfo& info) : info_(info) { MapIfWarm(); }
  LocalFile(const LocalFile&) = delete;
  ~LocalFile() override;

  uint64_t Reach(uint64_t offset) override { return offset < info_.size ? offset : info_.size; }
  void Read(uint64_t offset, uint64_t size, uint8_t* to) override;

  // The kept mapping, if the file was warm when this was made or at a later MapIfWarm.
  const uint8_t* Mapped() override;
  void MapIfWarm() { may_map_ = info_.mapping && info_.mapping->warm(); }

  // Asks the kernel to start fetching these bytes from the disk.
  void Prefetch(uint64_t offset, uint64_t size);

  // Logs it if the open file is not as it was. Opening it does so too.
  void NoteChanges();

  int descriptor();

 private:
  const FileInfo& info_;
  std::atomic<int> descriptor_{-1};
  std::atomic<bool> may_map_{false};
  std::atomic<const uint8_t*> mapped_{nullptr};
};

}  // namespace fastrec
