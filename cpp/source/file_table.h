// Fetches records by number from indexed, uncompressed local files.
#pragma once

#include <memory>
#include <span>

#include "io/local_file.h"
#include "record/index.h"

namespace fastrec {

// Records are numbered through all files. Thread-safe and lock-free, so it also survives a fork.
class FileTable {
 public:
  // Without `may_map`, every record is read by a system call.
  FileTable(std::vector<FileInfo> files, std::vector<std::shared_ptr<const Index>> indexes,
            bool may_map);
  ~FileTable();

  uint64_t records() const { return firsts_.back(); }
  uint64_t mean_record_bytes() const { return mean_record_bytes_; }

  // Puts the records with these numbers into an empty run, checked. Throws FileError.
  void Fetch(std::span<const uint64_t> numbers, const Checks& checks, Pool& pool, Run& run);

 private:
  struct Entry;
  uint64_t Locate(std::span<const uint64_t> numbers, const Checks& checks, Pool& pool, Run& run);
  bool CopyMapped(const Run& run);
  void ReadEach(const Run& run);
  const uint8_t* Mapping(Entry& entry);
  template <class Use>
  void WithFile(Entry& entry, Use use);

  std::vector<std::unique_ptr<Entry>> entries_;
  std::vector<uint64_t> firsts_;  // Each file's first record number, then the total.
  uint64_t mean_record_bytes_ = kFramingBytes;
  bool maps_ = false;
  std::atomic<bool> on_disk_{false};  // The last fetch did not come from the page cache.
};

}  // namespace fastrec
