#include "source/file_table.h"

#include "io/mapping.h"
#include "io/page_cache.h"
#include "record/recovery.h"
#include "simd/kernels.h"

namespace fastrec {
namespace {

constexpr uint64_t kRunBytes = 256 << 10;      // Stays in a core's cache from reading to decoding.
constexpr size_t kMostOpenFiles = 64;          // Later files are opened for each read.
constexpr uint64_t kLargestMapped = 16 << 10;  // Past this, a system call costs little.
constexpr uint64_t kLargestGap = 4 << 10;  // Reading past this much costs less than another call.
constexpr uint64_t kNeighbours = 8;        // Numbers so close share a line of the index.

uint8_t* HeaderOf(const Record& record) { return const_cast<uint8_t*>(record.data) - kHeaderBytes; }

// The bytes from the end of a sound record to the start of the next in a run, if the two are read
// at once. Otherwise kUnbounded.
uint64_t GapBetween(const Record& before, const Record& record) {
  const uint64_t gap = record.offset - (before.offset + kFramingBytes + before.size);
  return gap <= kLargestGap && record.file == before.file && !before.damaged ? gap : kUnbounded;
}

// The room to leave before a record.
uint64_t GapBefore(const Record& record, const Record* first) {
  const uint64_t gap = &record == first ? kUnbounded : GapBetween((&record)[-1], record);
  return gap == kUnbounded ? 0 : gap;
}

// Calls `use(first, bytes)` for each extent of sound records that are neighbours in their file.
template <class Use>
void ForEachExtent(const Run& run, Use use) {
  for (auto record = run.records.begin(); record != run.records.end();) {
    const Record& first = *record++;
    if (first.damaged) continue;
    while (record != run.records.end() && !record->damaged &&
           GapBetween(record[-1], *record) != kUnbounded) {
      ++record;
    }
    use(first, record[-1].offset + kFramingBytes + record[-1].size - first.offset);
  }
}

// Whether other records stand inside this one, which an index that went by headers alone can miss.
bool IsTorn(const Record& record, const FileInfo& info, Pool& pool) {
  LocalFile file(info);
  const std::atomic<bool> never{false};
  const uint64_t end = record.offset + kFramingBytes + record.size;
  return Recovery(file, pool, never).AfterTear(record.offset, end).has_value();
}

void CheckRecord(Record& record, const FileInfo& info, const Checks& checks, Pool& pool, Run& run) {
  const uint8_t* header = HeaderOf(record);
  const uint64_t size = record.size;
  auto cause = HeaderDamage(header, checks);
  if (!cause && Load<uint64_t>(header) != size) cause = DamageCause::kWrongIndex;
  if (!cause) cause = PayloadDamage(header, size, checks);
  if (!cause) return;
  if (checks.skip_damage && cause != DamageCause::kWrongIndex && !info.path.empty() &&
      IsTorn(record, info, pool)) {
    cause = DamageCause::kWrongIndex;
  }
  const Damage damage{*cause, kFramingBytes + size, size};
  // With a wrong index every record may be sought at the wrong offset, so there is nothing to skip
  // to.
  if (*cause == DamageCause::kWrongIndex) throw Damaged{record.location(), damage};
  run.MarkDamaged(pool, record, damage);
}

}  // namespace

struct FileTable::Entry {
  Entry(FileInfo file, std::shared_ptr<const Index> offsets)
      : info(std::move(file)), index(std::move(offsets)), kept_open(info) {}

  const FileInfo info;
  const std::shared_ptr<const Index> index;
  LocalFile kept_open;
  const std::shared_ptr<Mapping> mapping =
      info.mapping ? info.mapping : std::make_shared<Mapping>(info.size);
  std::atomic<const uint8_t*> mapped{nullptr};
  std::atomic<bool> unmappable{false};
};

FileTable::FileTable(std::vector<FileInfo> files, std::vector<std::shared_ptr<const Index>> indexes,
                     bool may_map, std::vector<Checks> own_checks, std::span<const uint64_t> counts)
    : firsts_{0}, own_checks_(std::move(own_checks)) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    bytes += files[i].size;
    const Index* const index = indexes.at(i).get();
    firsts_.push_back(firsts_.back() + (index ? index->records() : counts[i]));
    const uint64_t largest = own_checks_.empty() ? kUnbounded : own_checks_.at(i).max_record_bytes;
    const uint64_t mean = index ? 0 : files[i].size / std::max<uint64_t>(counts[i], 1) + 1;
    limits_.push_back({index ? index->PlainOffsets() : nullptr, files[i].size, largest, mean});
    has_remote_ |= files[i].remote != nullptr;
    entries_.push_back(std::make_unique<Entry>(std::move(files[i]), std::move(indexes[i])));
  }
  const bool mostly_small = records() == 0 || bytes / records() <= kLargestMapped;
  maps_ = may_map && mostly_small && files.size() <= Mapping::kMost;
}

FileTable::~FileTable() = default;

void FileTable::Fetch(Located& located, Located::Part part, const Checks& checks, Pool& pool,
                      Run& run, bool may_leave_unread) {
  if (located.runs.size() == 1) {
    run.records.swap(located.records);
  } else {
    run.records.assign(located.records.data() + part.begin, located.records.data() + part.end);
  }
  // A file that is open or mapped may be written to. Looking at each for every run would be slow.
  const FileInfo& watched = entries_[next_to_check_++ % entries_.size()]->info;
  if (may_leave_unread && LeaveUnread(checks, run)) return watched.NoteChangesAtPath();
  run.window = Buffer(pool, part.bytes);
  uint8_t* header = run.window.data();
  for (Record& record : run.records) {
    if (record.damaged) [[unlikely]] {
      run.MarkDamaged(pool, record, DamageOf(record));
      continue;
    }
    header += GapBefore(record, run.records.data());
    record.data = header + kHeaderBytes;
    header += kFramingBytes + record.size;
  }

  const long before = DiskActivity();
  // If a copy is in doubt, reading the same bytes either works or gives the reason.
  const bool all_sound = CopyMapped(run, checks);
  if (!all_sound) ReadEach(run);
  on_disk_ = DiskActivity() != before;
  watched.NoteChangesAtPath();
  if (all_sound) return;

  const auto check_record = ActiveKernels().check_record;
  for (Record& record : run.records) {
    if (record.damaged) continue;
    const bool sound = checks.crc && check_record(HeaderOf(record), record.size);
    if (!sound)
      CheckRecord(record, entries_[record.file]->info, ChecksFor(record, checks), pool, run);
  }
}

Located FileTable::Locate(std::span<const uint64_t> numbers, const Checks& checks) const {
  std::vector<Record> records(numbers.size());
  // Two loops, so that the cache misses in the index overlap.
  const uint64_t* const firsts = firsts_.data();
  size_t file = 0;
  for (size_t at = 0; at < numbers.size(); ++at) {
    const uint64_t number = numbers[at];
    if (at == 0 || number - numbers[at - 1] > kNeighbours || number >= firsts[file + 1]) {
      // A binary search with no branch on the comparison, which shuffled numbers would mispredict.
      file = 0;
      for (size_t left = entries_.size(); left > 1; left -= left / 2) {
        file += firsts[file + left / 2] <= number ? left / 2 : 0;
      }
      if (!limits_[file].mean_record) entries_[file]->index->Prefetch(number - firsts[file]);
    }
    records[at].number = number - firsts[file];
    records[at].offset = file;  // Until the next loop: a whole word is quicker than a bit-field.
  }

  std::vector<Located::Part> runs;
  size_t begin = 0;
  uint64_t bytes = 0, last_file = kUnbounded, last_end = 0;
  const uint64_t largest = own_checks_.empty() ? checks.max_record_bytes : kUnbounded;
  const Limits* const all_limits = limits_.data();
  auto end_run_before = [&](const Record& record) {
    const auto at = static_cast<size_t>(&record - records.data());
    runs.push_back({std::exchange(begin, at), at, std::exchange(bytes, 0)});
  };
  for (Record& record : records) {
    file = record.offset;
    const Limits& limits = all_limits[file];
    uint64_t offset, end;
    bool damaged = false;
    if (limits.plain_offsets) [[likely]] {
      offset = Load<uint32_t>(limits.plain_offsets + 4 * record.number);
      end = Load<uint32_t>(limits.plain_offsets + 4 * record.number + 4);
    } else if (limits.mean_record) {
      record.Set(file, 0, nullptr, 0);
      if (bytes + limits.mean_record > kRunBytes && bytes != 0) end_run_before(record);
      bytes += limits.mean_record;
      last_file = kUnbounded;
      continue;
    } else {
      const Index& index = *entries_[file]->index;
      offset = index.Offset(record.number);
      end = index.Offset(record.number + 1);
      damaged = !index.damaged().empty() && index.DamagedAt(record.number);
    }
    const uint64_t framed = end - offset, size = framed - kFramingBytes;
    if (damaged || framed < kFramingBytes || end > limits.size ||
        size > std::min(limits.largest_record, largest)) [[unlikely]] {
      record.Set(file, offset, nullptr, 0);
      record.damaged = 1;
      last_file = kUnbounded;
      continue;
    }
    record.Set(file, offset, nullptr, size);
    const uint64_t gap =
        offset - last_end <= kLargestGap && file == last_file ? offset - last_end : 0;
    if (bytes + gap + framed > kRunBytes && bytes != 0) [[unlikely]]
      end_run_before(record);
    bytes += gap + framed;
    last_file = file;
    last_end = end;
  }
  runs.push_back({begin, records.size(), bytes});
  return {std::move(records), std::move(runs)};
}

void FileTable::Check(Record& record, Pool& pool, Run& run) const {
  CheckRecord(record, entries_[record.file]->info, own_checks_.at(record.file), pool, run);
}

void FileTable::AskRemote(std::span<const Record> records) const {
  for (const Record& record : records) {
    RemoteReads* const remote = entries_[record.file]->info.remote.get();
    if (remote && !record.damaged) {
      remote->Ask({record.file, record.offset, kFramingBytes + record.size});
    }
  }
}

void FileTable::CloseRemote() const {
  for (size_t file = 0; has_remote_ && file < entries_.size(); ++file) {
    if (const auto& remote = entries_[file]->info.remote) remote->Close();
  }
}

uint64_t FileTable::BytesToRead(std::span<const Record> records) {
  uint64_t bytes = 0;
  for (const Record& record : records) {
    if (!record.damaged) bytes += GapBefore(record, records.data()) + kFramingBytes + record.size;
  }
  return bytes;
}

std::vector<uint64_t> FileTable::FileSizes() const {
  std::vector<uint64_t> sizes;
  for (const auto& entry : entries_) sizes.push_back(entry->info.size);
  return sizes;
}

void FileTable::Prefetch(uint64_t file, uint64_t begin, uint64_t end) {
  Entry& entry = *entries_[file];
  end = std::min(end, entry.info.size);
  if (begin >= end || entry.info.remote) return;
  try {
    if (const uint8_t* mapping = Mapped(entry)) {
      return PrefetchMapped({mapping + begin, end - begin});
    }
    Opened(entry)->Prefetch(begin, end - begin);
  } catch (const FileError&) {
    // The fetch will meet it too, after the records that come before.
  }
}

// The damage of a record that Locate has marked. Throws it if the index is wrong.
Damage FileTable::DamageOf(const Record& record) const {
  const Entry& entry = *entries_[record.file];
  if (const auto* found = entry.index->DamagedAt(record.number)) return found->damage;
  const uint64_t end = entry.index->Offset(record.number + 1), framed = end - record.offset;
  if (framed < kFramingBytes || end > entry.info.size) {
    throw Damaged{record.location(), {DamageCause::kWrongIndex, 0, 0}};
  }
  return {DamageCause::kTooLarge, framed, framed - kFramingBytes};
}

// A large record that is alone in its run is left unread, if its file is warm and its header sound.
bool FileTable::LeaveUnread(const Checks& checks, Run& run) {
  if (run.records.size() != 1) return false;
  const Record& record = run.records[0];
  Entry& entry = *entries_[record.file];
  if (record.damaged || record.size < kLeastUnread || on_disk_ || !entry.mapping->warm() ||
      !ChecksFor(record, checks).allow_unread()) {
    return false;
  }
  std::shared_ptr<LocalFile> file = Opened(entry);
  file->MapIfWarm();
  uint8_t header[kHeaderBytes];
  const long before = DiskActivity();
  file->Read(record.offset, kHeaderBytes, header);
  on_disk_ = DiskActivity() != before;
  if (!HeaderCrcMatches(header) || Load<uint64_t>(header) != record.size) return false;
  run.file = std::move(file);
  run.unread_bytes = record.size;
  return true;
}

// Returns whether all records were copied from mappings, and their checksums hold.
bool FileTable::CopyMapped(const Run& run, const Checks& checks) {
  if (lacks_checksums_) return false;
  for (const Record& record : run.records) {
    Entry& entry = *entries_[record.file];
    if (!record.damaged && !entry.mapped.load(std::memory_order_acquire) && !Mapped(entry))
      return false;
  }
  if (on_disk_) {  // Queue every read at once, instead of waiting for each page in turn.
    ForEachExtent(run, [&](const Record& first, uint64_t bytes) {
      PrefetchMapped({Mapped(*entries_[first.file]) + first.offset, bytes});
    });
  }
  const auto copy_record = ActiveKernels().copy_record;
  const auto* const entries = entries_.data();
  auto stored = [entries](const Record& record) {
    return reinterpret_cast<uintptr_t>(
               entries[record.file]->mapped.load(std::memory_order_relaxed)) +
           record.offset;
  };
  bool all_sound = false;
  ReadMapped([&] {
    bool sound = true;
    const Record* const end = run.records.data() + run.records.size();
    for (const Record* record = run.records.data(); record != end; ++record) {
      if (record->damaged) continue;
      // While a small record is copied, one that comes a few KB later is fetched from memory.
      const uint64_t size = record->size;
      const ptrdiff_t later = size < 512 ? 16 : size < 2048 ? 4 : 1;
      const auto* const header = reinterpret_cast<const uint8_t*>(stored(*record));
      const bool small = size < (16 << 10) && later < end - record;
      sound &= copy_record(header, size, HeaderOf(*record),
                           small ? stored(record[later]) : Ahead(header));
    }
    all_sound = sound;
  });
  if (!all_sound && !checks.crc) lacks_checksums_ = true;
  return all_sound;
}

void FileTable::ReadEach(const Run& run) {
  if (has_remote_) {  // Each record by itself, as it was asked for.
    for (const Record& record : run.records) {
      if (record.damaged) continue;
      Opened(*entries_[record.file])
          ->Read(record.offset, kFramingBytes + record.size, HeaderOf(record));
    }
    return;
  }
  if (on_disk_) {
    ForEachExtent(run, [&](const Record& first, uint64_t bytes) {
      Opened(*entries_[first.file])->Prefetch(first.offset, bytes);
    });
  }
  ForEachExtent(run, [&](const Record& first, uint64_t bytes) {
    Opened(*entries_[first.file])->Read(first.offset, bytes, HeaderOf(first));
  });
}

const uint8_t* FileTable::Mapped(Entry& entry) {
  const uint8_t* known = entry.mapped.load(std::memory_order_acquire);
  if (known || entry.unmappable || entry.info.remote || !(maps_ || entry.mapping->warm()))
    return known;
  const auto order = maps_ ? Mapping::Order::kRandom : Mapping::Order::kAny;
  known = entry.mapping->Of(LocalFile(entry.info).descriptor(), order);
  if (known) return entry.mapped = known;
  entry.unmappable = true;
  return nullptr;
}

std::shared_ptr<LocalFile> FileTable::Opened(Entry& entry) {
  if (entry.info.number >= kMostOpenFiles) return std::make_shared<LocalFile>(entry.info);
  return {std::shared_ptr<void>(), &entry.kept_open};  // Owns nothing: the table outlives its runs.
}

}  // namespace fastrec
