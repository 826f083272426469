#include "source/round.h"

#include <algorithm>

#include "source/span_list.h"

namespace fastrec {

void Round::Read(const FileInfo& info, std::shared_ptr<const Index> index, Pool& pool) {
  Begin(std::move(index), 0, 0, pool);
  LocalFile file(info);
  for (; !ranges_.empty(); ranges_.pop_back()) {
    const Range range = ranges_.back();
    file.Read(range.begin, range.size(), data_.Extend(pool, range.size()));
  }
  file.NoteChanges();
}

void Round::Begin(std::shared_ptr<const Index> index, uint64_t record, uint64_t offset,
                  Pool& pool) {
  index_ = std::move(index);
  record_ = record;
  first_offset_ = record_offset_ = offset_ = offset;
  starts_.reserve(extent_.end - extent_.first + 1);
  if (!index_) return data_.Reserve(pool, extent_.likely_bytes + extent_.likely_bytes / 16);

  if (index_->records() != extent_.records) throw NotAsListed{extent_.file, index_->records()};
  for (uint64_t number = extent_.first, begin = index_->Offset(number); number < extent_.end;) {
    const uint64_t end = index_->Offset(number + 1), size = end - begin;
    const bool is_usual = index_->damaged().empty() && size >= kFramingBytes &&
                          size - kFramingBytes <= checks_.max_record_bytes;
    const bool is_kept = is_usual || !DamageByIndex(number);
    if (is_kept && !ranges_.empty() && ranges_.back().end == begin) {
      ranges_.back().end = end;
    } else if (is_kept) {
      ranges_.push_back({begin, end});
    }
    has_gaps_ |= !is_kept;
    starts_.push_back(starts_.back() + (is_kept ? size : 0));
    begin = end, ++number;
  }
  std::ranges::reverse(ranges_);
  first_offset_ = index_->Offset(extent_.first);
  data_.Reserve(pool, starts_.back());
  wants_more_ = !ranges_.empty();
}

std::optional<Damage> Round::DamageByIndex(uint64_t number) const {
  if (const auto* found = index_->DamagedAt(number)) return found->damage;
  const uint64_t offset = index_->Offset(number), size = index_->Offset(number + 1) - offset;
  if (size < kFramingBytes) {
    throw Damaged{{extent_.file, number, offset}, {DamageCause::kWrongIndex, 0, 0}};
  }
  if (size - kFramingBytes <= checks_.max_record_bytes) return std::nullopt;
  return Damage{DamageCause::kTooLarge, size, size - kFramingBytes};
}

size_t Round::Feed(Bytes chunk, Pool& pool) {
  const size_t used = index_ ? FeedByIndex(chunk, pool) : FeedByHeaders(chunk, pool);
  offset_ += used;
  return used;
}

size_t Round::FeedByIndex(Bytes chunk, Pool& pool) {
  while (wants_more_) {
    Range& range = ranges_.back();
    if (range.begin - offset_ >= chunk.size) break;
    const uint64_t from = range.begin - offset_;
    const uint64_t size = std::min(range.size(), chunk.size - from);
    Copy(data_.Extend(pool, size), {chunk.data + from, size});
    if ((range.begin += size) == range.end) ranges_.pop_back();
    if (!(wants_more_ = !ranges_.empty())) return from + size;
  }
  return chunk.size;
}

size_t Round::FeedByHeaders(Bytes chunk, Pool& pool) {
  const uint64_t chunk_end = offset_ + chunk.size;
  uint64_t at = offset_;
  while (at < chunk_end && record_ < extent_.end) {
    if (const uint64_t had = at - record_offset_; had < kHeaderBytes) {
      const uint64_t more = std::min(kHeaderBytes - had, chunk_end - at);
      Copy(header_ + had, {chunk.data + (at - offset_), more});
      at += more;
      if (had + more < kHeaderBytes) break;
      const auto length = Load<uint64_t>(header_);
      if (const auto cause = HeaderDamage(header_, checks_)) Fail(*cause, 0, 0);
      if (length > checks_.max_record_bytes) Fail(DamageCause::kTooLarge, 0, length);
    }
    const uint64_t end = record_offset_ + kFramingBytes + Load<uint64_t>(header_);
    if ((at = std::min(end, chunk_end)) != end) break;
    record_offset_ = end;
    if (++record_ <= extent_.first) {
      first_offset_ = end;
    } else {
      starts_.push_back(end - first_offset_);
    }
  }
  if (record_ >= extent_.first) {
    const uint64_t from = std::max(first_offset_, offset_);
    Copy(data_.Extend(pool, at - from), {chunk.data + (from - offset_), at - from});
  }
  if (record_ == extent_.records && at != chunk_end) throw NotAsListed{extent_.file, record_ + 1};
  wants_more_ = record_ < extent_.end || record_ == extent_.records;
  return at - offset_;
}

void Round::End(bool is_broken) {
  wants_more_ = false;
  if (index_)
    throw Damaged{{extent_.file, extent_.first, first_offset_}, {DamageCause::kWrongIndex, 0, 0}};
  if (is_broken) Fail(DamageCause::kBrokenStream, 0, 0);
  if (const uint64_t had = offset_ - record_offset_; had != 0) {
    const auto cause = had < kHeaderBytes ? DamageCause::kCutHeader : DamageCause::kCutPayload;
    Fail(cause, had, Load<uint64_t>(header_));
  }
  if (record_ != extent_.records) throw NotAsListed{extent_.file, record_};
}

void Round::Fail(DamageCause cause, uint64_t bytes, uint64_t length) const {
  throw Damaged{{extent_.file, record_, record_offset_}, {cause, bytes, length}};
}

}  // namespace fastrec
