// Records, their damage, and the runs in which threads handle them.
#pragma once

#include <exception>
#include <memory>
#include <vector>

#include "base/buffer.h"

namespace fastrec {

class LocalFile;

// A record is: u64 length, u32 checksum of the length, payload, u32 checksum of the payload.
inline constexpr size_t kHeaderBytes = 12;
inline constexpr size_t kFramingBytes = 16;
inline constexpr uint64_t kLargestRecord = (uint64_t{1} << 40) - 1;
inline constexpr uint64_t kLeastUnread = 128 << 10;  // A record of this size may be left unread.

struct Location {
  uint64_t file = 0;
  uint64_t record = 0;  // Its number in that file.
  uint64_t offset = 0;  // Of its header, in the uncompressed bytes.
};

// Indexes store these values: add new ones at the end.
enum class DamageCause {
  kLengthChecksum,
  kPayloadChecksum,
  kCutHeader,
  kCutPayload,
  kZeroFilled,
  kTooLarge,
  kBrokenStream,
  kWrongIndex,
  kTorn,    // Other records stand where the rest of this one should be.
  kCopied,  // See CopyFinder.
};

struct Damage {
  DamageCause cause;
  uint64_t skipped_bytes;  // The bytes of the file that skipping it leaves out.
  uint64_t length;         // What the header says, where it can be believed.
};

// The exception for damage.
struct Damaged {
  Location where;
  Damage damage;
};

// What one record number of a file stands for: a sound payload, or a Damage instead. One with no
// data is *unread*: its header is sound, and the decoder will read and check the rest.
struct Record {
  const uint8_t* data;
  uint64_t size : 40;
  uint64_t file : 23;
  uint64_t damaged : 1;
  uint64_t number;
  uint64_t offset;

  static Record At(Location where, const uint8_t* data, uint64_t size) {
    return {data, size & kLargestRecord, where.file & 0x7fffff, 0, where.record, where.offset};
  }
  // As At, but quicker, and with no number. It stores the three bit-fields as one word, with `size`
  // lowest, where GCC and Clang put it. They would write them piece by piece, and read them back.
  void Set(uint64_t in_file, uint64_t at, const uint8_t* payload, uint64_t bytes) {
    data = payload;
    Store(reinterpret_cast<uint8_t*>(this) + sizeof data, bytes | (in_file & 0x7fffff) << 40);
    offset = at;
  }
  Bytes payload() const { return {data, size}; }
  Damage damage() const { return Load<Damage>(data); }
  Location location() const { return {file, number, offset}; }
};

// Records that are consecutive in a pass's order, with the memory that holds them.
struct Run {
  std::vector<Record> records;
  Buffer window;  // An extent of a file, as read.
  Arena extra;    // Whatever else the records point to.

  std::shared_ptr<LocalFile> file;  // That of the unread records, if there may be any.
  uint64_t unread_bytes = 0;

  uint64_t ordinal = 0;      // Of the first record, in the source's order.
  uint64_t turn_number = 0;  // Counts a SequentialSource's runs, empty ones too.
  bool ends = false;         // No record follows these.
  std::exception_ptr error;  // Met where the record after these should have been.

  void Clear() {
    records.clear();
    window = {};
    extra.Clear();
    file.reset();
    ordinal = unread_bytes = 0;
    ends = false;
    error = nullptr;
  }
  size_t capacity() const { return window.capacity() + extra.capacity() + unread_bytes; }

  void MarkDamaged(Pool& pool, Record& record, const Damage& damage) {
    record.data = extra.Keep(pool, {reinterpret_cast<const uint8_t*>(&damage), sizeof damage}).data;
    record.size = sizeof damage;
    record.damaged = 1;
  }
};

// What is checked of each record, and what damage to the framing does.
struct Checks {
  bool crc = true;
  bool skip_damage = false;
  bool framing_only = false;  // Find the records, but check their payloads only to skip damage.
  uint64_t max_record_bytes = kLargestRecord;

  // The decoder always checks an unread record, and cannot search it for records to recover.
  bool allow_unread() const { return crc && !skip_damage && !framing_only; }
};

// Which faults lose just their record, instead of ending the pass.
struct SkipPolicy {
  bool damage = false;
  bool mismatch = false;
};

}  // namespace fastrec
