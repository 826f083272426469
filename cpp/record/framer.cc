#include "record/framer.h"

#include <algorithm>

#include "io/mapping.h"
#include "record/framing.h"
#include "record/recovery.h"
#include "simd/kernels.h"

namespace fastrec {
namespace {

// Read past a range's end, so that a short last record needs no read of its own.
constexpr uint64_t kOverlap = 1024;
constexpr uint64_t kMappedOverlap = 32 << 10;  // Costs nothing unless a record reaches into it.

constexpr uint64_t kMostLoadedBytes = 4 << 20;  // By Settle, before it takes another record.

}  // namespace

Framer::Framer(ByteSource& source, Location first, const Checks& checks, Pool& pool,
               const std::atomic<bool>& cancelled)
    : source_(source),
      checks_(checks),
      pool_(pool),
      cancelled_(cancelled),
      file_(first.file),
      cursor_(first.offset),
      next_number_(first.record) {
  if (checks.skip_damage && source.inflated()) copies_ = std::make_unique<CopyFinder>();
}

void Framer::Guess(Range& range, Run& run) const {
  const uint64_t end = source_.Reach(range.end + kOverlap);
  const uint64_t known = cursor_;
  range.begin = std::max(range.begin, known);
  if (range.begin >= std::min(end, range.end)) return;
  if (GuessMapped(range, known, run)) return;
  const uint64_t size = end - range.begin;
  run.window = Buffer(pool_, size);
  source_.Read(range.begin, size, run.window.data());
  range.loaded_end = end;
  GuessInWindow(range.begin, range, run);
}

void Framer::GuessInWindow(uint64_t offset, Range& range, Run& run) const {
  const uint64_t known = cursor_;
  const Bytes rest{run.window.data() + (offset - range.begin), range.loaded_end - offset};
  range.guess_begin = known >= offset ? known : offset + FindHeader(rest);
  range.guess_end = Walk(range, range.guess_begin, run);
}

// Fills the window record by record, from the first header on. Returns false, with nothing done, if
// there is no mapping or anything is amiss.
bool Framer::GuessMapped(Range& range, uint64_t known, Run& run) const {
  const uint8_t* const file = mapping_failed_ ? nullptr : source_.Mapped();
  if (!file) return false;
  const uint64_t end = source_.Reach(range.end + kMappedOverlap);
  run.window = Buffer(pool_, end - range.begin);
  uint64_t first = range.begin;
  std::optional<uint64_t> after;
  const bool readable = ReadMapped([&] {
    if (first != known) first += FindHeader({file + first, end - first});
    after = WalkMapped({file, end}, first, range.end, run);
  });
  if (!readable || !after) {
    mapping_failed_ = true;
    run.records.clear();
    return false;
  }
  range.begin = range.guess_begin = first;
  range.loaded_end = range.guess_end = *after;
  return true;
}

void Framer::Settle(Range& range, Run& run) {
  range.first_number = next_number_;
  uint64_t offset = cursor_;
  if (offset == range.guess_begin && !ended_) {
    offset = range.guess_end;
  } else {
    run.records.clear();
  }
  try {
    while (!ended_ && (offset = Walk(range, offset, run)) < range.end) {
      offset = TakeOne(range, offset, run);
    }
  } catch (...) {
    if (copies_) MarkCopies(run);  // The records before an error are delivered too.
    throw;
  }
  if (copies_) MarkCopies(run);
  cursor_ = offset;
  next_number_ += run.records.size();
}

void Framer::Finish(const Range& range, Run& run) const {
  uint64_t number = range.first_number;
  for (Record& record : run.records) {
    record.number = number++;
    if (record.data || checks_.framing_only) [[likely]]
      continue;
    const uint64_t size = record.size;
    if (run.file && size >= kLeastUnread) {
      run.unread_bytes += size;
      continue;
    }
    uint8_t* header = run.extra.Allocate(pool_, kFramingBytes + size);
    record.data = header + kHeaderBytes;
    const uint8_t* file = mapping_failed_ ? nullptr : source_.Mapped();
    if (file) {
      const uint8_t* const from = file + record.offset;
      bool sound = false;
      ReadMapped([&] { sound = ActiveKernels().copy_record(from, size, header, Ahead(from)); });
      if (sound) continue;
      mapping_failed_ = true;
    }
    source_.Read(record.offset, kFramingBytes + size, header);
    if (const auto cause = PayloadDamage(header, size, checks_)) {
      run.MarkDamaged(pool_, record, {*cause, kFramingBytes + size, size});
    }
  }
}

// The hot loop: takes sound records that lie wholly in the window, and stops at any other.
uint64_t Framer::Walk(const Range& range, uint64_t offset, Run& run) const {
  if (offset < range.begin || range.loaded_end < kFramingBytes) return offset;
  const auto check_record = ActiveKernels().check_record;
  const uint64_t last_start = range.loaded_end - kFramingBytes;
  const uint64_t stop = std::min(range.end, last_start + 1);
  const uint64_t largest = checks_.max_record_bytes, begin = range.begin, file = file_;
  const uint8_t* const window = run.window.data();
  const bool crc = checks_.crc;
  while (offset < stop) {
    const uint8_t* header = window + (offset - begin);
    const uint64_t size = Load<uint64_t>(header);
    if (size > std::min(largest, last_start - offset)) break;
    if (crc ? !check_record(header, size)
            : HeaderDamage(header, checks_) || PayloadDamage(header, size, checks_)) {
      break;
    }
    run.records.emplace_back().Set(file, offset, header + kHeaderBytes, size);
    offset += kFramingBytes + size;
  }
  return offset;
}

// Walk for records that start before `stop` and lie wholly in `file`, which it copies to the
// window. Returns nothing if one is damaged.
std::optional<uint64_t> Framer::WalkMapped(Bytes file, uint64_t offset, uint64_t stop,
                                           Run& run) const {
  const auto copy_record = ActiveKernels().copy_record;
  const uint64_t largest = checks_.max_record_bytes, number = file_;
  uint8_t* to = run.window.data();
  while (offset < stop && offset + kFramingBytes <= file.size) {
    const uint8_t* header = file.data + offset;
    const uint64_t size = Load<uint64_t>(header);
    if (size > std::min(largest, file.size - offset - kFramingBytes)) {
      return HeaderCrcMatches(header) ? std::optional(offset) : std::nullopt;
    }
    if (!copy_record(header, size, to, Ahead(header))) return std::nullopt;
    run.records.emplace_back().Set(number, offset, to + kHeaderBytes, size);
    offset += kFramingBytes + size;
    to += kFramingBytes + size;
  }
  return offset;
}

// Takes whatever stands at `offset`, and returns the offset after it. A record with a sound header
// is left without data, for Finish to load and check.
uint64_t Framer::TakeOne(const Range& range, uint64_t offset, Run& run) {
  if (const uint64_t left = source_.Reach(offset + kHeaderBytes) - offset; left < kHeaderBytes) {
    EndAt(offset, left ? std::optional(Damage{DamageCause::kCutHeader, left, 0}) : std::nullopt,
          run);
    return offset;
  }
  uint8_t header[kHeaderBytes];
  if (offset >= range.begin && offset + kHeaderBytes <= range.loaded_end) {
    std::memcpy(header, run.window.data() + (offset - range.begin), kHeaderBytes);
  } else {
    source_.Read(offset, kHeaderBytes, header);
  }

  // Recovery, or passing over a record that is too large, releases the bytes before it. The
  // run's earlier records must be loaded first.
  auto finish_earlier_records = [&] { Finish(range, run); };

  if (const auto cause = HeaderDamage(header, checks_)) {
    if (!checks_.skip_damage) Report(offset, {*cause, 0, 0}, run);
    finish_earlier_records();
    const uint64_t next = Recovery(source_, pool_, cancelled_).AfterBadHeader(offset);
    if (source_.Reach(next + 1) == next) source_.EndsBroken();  // Throws if a read has failed.
    Report(offset, {*cause, next - offset, 0}, run);
    return next;
  }

  const uint64_t length = Load<uint64_t>(header);
  const bool too_large = length > checks_.max_record_bytes;
  if (too_large && !checks_.skip_damage) Report(offset, {DamageCause::kTooLarge, 0, length}, run);
  if (checks_.skip_damage && length <= std::min(source_.lookahead(), kLargestRecord)) {
    if (const auto next = TakeChecked(offset, length, run)) return *next;
  }
  const uint64_t end = offset + kFramingBytes + std::min(length, kUnbounded / 2);
  if (too_large || checks_.framing_only) {
    if (too_large) finish_earlier_records();
    source_.Release(end);
  }
  if (const uint64_t reached = source_.Reach(end); reached < end) {
    EndAt(offset, Damage{DamageCause::kCutPayload, reached - offset, length}, run);
    return reached;
  }
  if (too_large) {
    Report(offset, {DamageCause::kTooLarge, end - offset, length}, run);
  } else {
    run.records.push_back(Record::At({file_, 0, offset}, nullptr, length));
  }
  return end;
}

// Takes a record if it is sound or torn, and returns the offset after it.
std::optional<uint64_t> Framer::TakeChecked(uint64_t offset, uint64_t length, Run& run) {
  const uint64_t end = offset + kFramingBytes + length;
  // Many torn records must not each take the memory that their headers claim.
  const bool has_loaded_much = run.extra.capacity() > kMostLoadedBytes;
  const bool wanted = length <= checks_.max_record_bytes &&
                      (length <= CopyFinder::kReach || (!checks_.framing_only && !has_loaded_much));
  if (wanted && source_.Reach(end) == end) {
    uint8_t* header = run.extra.Allocate(pool_, end - offset);
    source_.Read(offset, end - offset, header);
    if (!PayloadDamage(header, length, checks_)) {
      run.records.push_back(Record::At({file_, 0, offset}, header + kHeaderBytes, length));
      return end;
    }
  }
  Recovery recovery(source_, pool_, cancelled_);
  if (!wanted && recovery.PayloadIsSound(offset, end)) return std::nullopt;
  const auto next = recovery.AfterTear(offset, end);
  if (next) Report(offset, {DamageCause::kTorn, *next - offset, length}, run);
  return next;
}

// A repeated record is taken for a copy unless the compressed stream can be trusted that far.
void Framer::MarkCopies(Run& run) {
  for (Record& record : run.records) {
    seen_damage_ |= record.damaged || (!record.data && record.size <= CopyFinder::kReach);
    if (record.damaged || !record.data || !copies_->IsRepeat(record)) continue;
    try {
      if (!trust_) trust_ = source_.AwaitTrust();
    } catch (...) {
      run.records.resize(static_cast<size_t>(&record - run.records.data()));  // It may be a copy.
      throw;
    }
    const uint64_t size = record.size, end = record.offset + kFramingBytes + size;
    if (end <= (seen_damage_ ? trust_->checked_until : trust_->plausible_until)) continue;
    run.MarkDamaged(pool_, record, {DamageCause::kCopied, kFramingBytes + size, size});
  }
}

void Framer::EndAt(uint64_t offset, std::optional<Damage> damage, Run& run) {
  ended_ = true;
  if (source_.EndsBroken())
    damage = {DamageCause::kBrokenStream, damage ? damage->skipped_bytes : 0, 0};
  if (damage) Report(offset, *damage, run);
}

void Framer::Report(uint64_t offset, const Damage& damage, Run& run) const {
  const Location where{file_, next_number_ + run.records.size(), offset};
  if (!checks_.skip_damage) throw Damaged{where, damage};
  Record record = Record::At(where, nullptr, 0);
  run.MarkDamaged(pool_, record, damage);
  run.records.push_back(record);
}

}  // namespace fastrec
