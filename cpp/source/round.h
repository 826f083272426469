// Consecutive records of one file, which are held in memory while they are read in a shuffled
// order.
#pragma once

#include "io/local_file.h"
#include "record/framing.h"
#include "record/index.h"

namespace fastrec {

// One thread fills it, and then any may read. Only the framing is checked here, and only if there
// is no index. Whoever takes a record checks it.
class Round {
 public:
  struct Extent {
    uint64_t file, first, end;
    uint64_t records;  // Of the whole file.
    uint64_t likely_bytes;
  };

  Round(Extent extent, Checks checks) : extent_(extent), checks_(checks) {}

  const Extent& extent() const { return extent_; }

  // Fills it from a plain local file. Throws FileError.
  void Read(const FileInfo& info, std::shared_ptr<const Index> index, Pool& pool);

  // Or else it is fed the file's uncompressed bytes, from `offset` on. With no index, a record must
  // start there, and `record` is its number. Feed returns how many bytes it has used, and End says
  // that the file has no more. Both throw Damaged or NotAsListed.
  void Begin(std::shared_ptr<const Index> index, uint64_t record, uint64_t offset, Pool& pool);
  size_t Feed(Bytes chunk, Pool& pool);
  void End(bool is_broken);

  // With no index, a file's last round goes on to the end, to see that it has no further record.
  bool wants_more() const { return wants_more_; }

  // Completes a record of which only the number is set. Returns its size with the framing, or 0 if
  // that is damaged.
  uint64_t Fill(Record& record, Pool& pool, Run& run) const {
    const uint64_t* const start = &starts_[record.number - extent_.first];
    const uint64_t size = start[1] - start[0];
    record.Set(extent_.file, has_gaps_ ? index_->Offset(record.number) : first_offset_ + *start,
               data_.bytes().data + *start + kHeaderBytes, size == 0 ? 0 : size - kFramingBytes);
    if (size == 0) [[unlikely]]
      run.MarkDamaged(pool, record, *DamageByIndex(record.number));
    return size;
  }
  void Prefetch(uint64_t number) const { __builtin_prefetch(&starts_[number - extent_.first]); }

 private:
  std::optional<Damage> DamageByIndex(uint64_t number) const;
  size_t FeedByIndex(Bytes chunk, Pool& pool);
  size_t FeedByHeaders(Bytes chunk, Pool& pool);
  [[noreturn]] void Fail(DamageCause cause, uint64_t bytes, uint64_t length) const;

  const Extent extent_;
  const Checks checks_;
  std::shared_ptr<const Index> index_;
  GrowingBuffer data_;
  std::vector<uint64_t> starts_{0};  // Of each record in `data_`, and then the end.
  uint64_t first_offset_ = 0;        // In the file.
  bool has_gaps_ = false;            // Damaged records are left out of `data_`.

  // While it is filled:
  bool wants_more_ = true;
  uint64_t offset_ = 0;                      // Of the next byte that is fed.
  std::vector<Range> ranges_;                // With an index: what is still to be kept, last first.
  uint64_t record_ = 0, record_offset_ = 0;  // Without: the record that has been reached,
  uint8_t header_[kHeaderBytes] = {};        // and as much of its header as has come.
};

}  // namespace fastrec
