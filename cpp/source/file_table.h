// Fetches records by number from indexed, uncompressed local files.
#pragma once

#include <memory>
#include <span>

#include "io/local_file.h"
#include "record/framing.h"
#include "record/index.h"

namespace fastrec {

// Where some records are and how large, from the indexes alone, and how they fall into runs.
struct Located {
  struct Part {
    size_t begin = 0, end = 0;
    uint64_t bytes = 0;  // To be read, with the gaps that are read through.
  };

  std::vector<Record> records;  // With no data yet. One that is not to be read is marked damaged.
  std::vector<Part> runs;       // Each has as many records as fit a run's bytes, or just one.
};

// Records are numbered through all files. Thread-safe. It takes no lock but a ChangeLog's, so
// without one it also survives a fork.
class FileTable {
 public:
  // Without `may_map`, only warm files with a kept mapping are not read by system calls. If there
  // are `own_checks`, one for each file, they stand in for those of a call, which must ask for
  // checksums.
  //
  // A file whose records are fetched elsewhere may have no index, and its number of records in
  // `counts`. Those are located with no offset, and with the mean size.
  FileTable(std::vector<FileInfo> files, std::vector<std::shared_ptr<const Index>> indexes,
            bool may_map, std::vector<Checks> own_checks = {},
            std::span<const uint64_t> counts = {});
  ~FileTable();

  uint64_t records() const { return firsts_.back(); }

  Located Locate(std::span<const uint64_t> numbers, const Checks& checks) const;

  // Of some located records, as one run.
  static uint64_t BytesToRead(std::span<const Record> records);

  // Fills an empty run with the checked records of one of the parts, each of which may be fetched
  // once. Throws FileError, or Damaged for a wrong index.
  void Fetch(Located& located, Located::Part part, const Checks& checks, Pool& pool, Run& run,
             bool may_leave_unread = false);

  // Whether the last fetch had to read from a disk.
  bool on_disk() const { return on_disk_; }

  std::vector<uint64_t> FileSizes() const;

  // For a record that was read elsewhere, and fails the quick check: marks its damage, if any.
  void Check(Record& record, Pool& pool, Run& run) const;

  // Has those of the records that are remote fetched.
  void AskRemote(std::span<const Record> records) const;
  bool has_remote() const { return has_remote_; }
  void CloseRemote() const;

  // For reading parts of its records. It must not outlive the table.
  std::shared_ptr<LocalFile> Open(uint64_t file) { return Opened(*entries_[file]); }

  // Asks the kernel to start reading a file from `begin` up to `end`, or as far as it goes.
  void Prefetch(uint64_t file, uint64_t begin, uint64_t end);

 private:
  struct Entry;
  // What Locate needs of a file for every record.
  struct Limits {
    const uint8_t* plain_offsets;
    uint64_t size, largest_record;
    uint64_t mean_record;  // Or 0, if there is an index.
  };
  const Checks& ChecksFor(const Record& record, const Checks& given) const {
    return own_checks_.empty() ? given : own_checks_[record.file];
  }
  Damage DamageOf(const Record& record) const;
  bool LeaveUnread(const Checks& checks, Run& run);
  bool CopyMapped(const Run& run, const Checks& checks);
  void ReadEach(const Run& run);
  const uint8_t* Mapped(Entry& entry);
  std::shared_ptr<LocalFile> Opened(Entry& entry);

  std::vector<std::unique_ptr<Entry>> entries_;
  std::vector<Limits> limits_;
  std::vector<uint64_t> firsts_;  // Each file's first record number, then the total.
  std::vector<Checks> own_checks_;
  bool maps_ = false, has_remote_ = false;
  std::atomic<size_t> next_to_check_{0};
  std::atomic<bool> lacks_checksums_{false};  // Then nothing vouches for a copy from a mapping.
  std::atomic<bool> on_disk_{false};          // The last fetch did not come from the page cache.
};

}  // namespace fastrec
