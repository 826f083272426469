#include "record/recovery.h"

#include <algorithm>

#include "record/framing.h"
#include "simd/kernels.h"

namespace fastrec {
namespace {

constexpr uint64_t kWindowBytes = 64 << 10;
constexpr uint64_t kChecksumBytes = kFramingBytes - kHeaderBytes;

// How far past a bad header to look for the offset where its payload's checksum fits: this many
// bytes, and this many more damaged extents. The second keeps the total time linear.
constexpr uint64_t kFitDistance = 16 << 20;
constexpr unsigned kFitGaps = 4;

}  // namespace

Recovery::Recovery(ByteSource& source, Pool& pool, const std::atomic<bool>& cancelled)
    : source_(source), cancelled_(cancelled), window_(pool, kWindowBytes) {}

uint64_t Recovery::AfterBadHeader(uint64_t offset) {
  const auto length = RepairLength(View(offset, kHeaderBytes).data);
  if (length && *length <= kLargestRecord) {
    const uint64_t end = offset + kFramingBytes + *length;
    if (*length <= source_.lookahead() && !PayloadIsSound(offset, end)) {
      if (const auto next = AfterTear(offset, end)) return *next;
    }
    source_.Release(end);
    return source_.Reach(end);
  }
  if (const auto end = EndByChecksum(offset)) return *end;
  for (uint64_t from = offset + 1;; from += kWindowBytes) {
    source_.Release(from);
    if (const auto next = NextSoundRecord(from, from + kWindowBytes)) return next->begin;
    if (const uint64_t end = source_.Reach(from + kWindowBytes); end < from + kWindowBytes) {
      return end;
    }
  }
}

std::optional<uint64_t> Recovery::AfterTear(uint64_t offset, uint64_t end) {
  const auto first = NextSoundRecord(offset + 1, end);
  if (!first) return std::nullopt;
  const uint64_t file_end = source_.Reach(end + kHeaderBytes);
  const bool length_fits = file_end == end || (file_end == end + kHeaderBytes &&
                                               HeaderCrcMatches(View(end, kHeaderBytes).data));
  const bool nested = LooksNested(*first, offset, end);
  if (!length_fits && !nested) return first->begin;

  // Records inside a payload end before its checksum. Any that run over it, or that end exactly
  // with a file that is too short, must be the file's own.
  for (auto record = first; record;) {
    const uint64_t chain_end = EndOfChain(*record, end);
    if (chain_end > end - kChecksumBytes || chain_end == file_end) {
      return nested ? record->begin : first->begin;
    }
    record = NextSoundRecord(chain_end + 1, end);
  }
  return std::nullopt;
}

bool Recovery::PayloadIsSound(uint64_t offset, uint64_t end) {
  if (source_.Reach(end) != end) return false;
  const uint32_t crc = ExtendCrc(0, offset + kHeaderBytes, end - kChecksumBytes);
  return MaskCrc(crc) == Load<uint32_t>(View(end - kChecksumBytes, kChecksumBytes).data);
}

// The end of the record at `offset`, whose length is lost: the first later header (or the file's
// end) that follows the checksum of all bytes between.
std::optional<uint64_t> Recovery::EndByChecksum(uint64_t offset) {
  const uint64_t limit = offset + kFitDistance;
  uint32_t crc = 0;
  uint64_t summed = offset + kHeaderBytes;
  unsigned gaps = 0;
  for (uint64_t from = offset + kFramingBytes; from < limit && gaps <= kFitGaps;) {
    const auto header = NextHeader(from, limit);
    const uint64_t next = header ? *header : source_.Reach(limit);
    if (next < from || next == limit) break;
    crc = ExtendCrc(crc, summed, next - kChecksumBytes);
    summed = next - kChecksumBytes;
    if (MaskCrc(crc) == Load<uint32_t>(View(summed, kChecksumBytes).data)) return next;
    if (!header) break;
    const uint64_t length = Load<uint64_t>(View(next, kHeaderBytes).data);
    const auto end = length < limit - next ? SoundRecordEnd(next) : std::nullopt;
    gaps += end && !LooksNested({next, *end}, offset, limit);
    from = end ? EndOfChain({next, *end}, limit) : next + 1;
  }
  return std::nullopt;
}

// The first record that starts from `from` up to `limit`, and whose two checksums both match.
std::optional<Recovery::Extent> Recovery::NextSoundRecord(uint64_t from, uint64_t limit) {
  while (const auto header = NextHeader(from, limit)) {
    if (const auto end = SoundRecordEnd(*header)) return Extent{*header, *end};
    from = *header + 1;
  }
  return std::nullopt;
}

// A record that is too long to look ahead over counts as sound if its header is.
std::optional<uint64_t> Recovery::SoundRecordEnd(uint64_t offset) {
  const Bytes header = View(offset, kHeaderBytes);
  if (header.size < kHeaderBytes || !HeaderCrcMatches(header.data)) return std::nullopt;
  const uint64_t length = Load<uint64_t>(header.data), end = offset + kFramingBytes + length;
  if (length > kLargestRecord) return std::nullopt;
  if (length > source_.lookahead() || PayloadIsSound(offset, end)) return end;
  return std::nullopt;
}

// Follows sound records that stand end to end, until one reaches `limit`.
uint64_t Recovery::EndOfChain(Extent first, uint64_t limit) {
  uint64_t at = first.end;
  while (at < limit) {
    const auto end = SoundRecordEnd(at);
    if (!end) break;
    at = *end;
  }
  return at;
}

// Whether the record starts the outer one's payload, or a bytes value with room for it. In an
// Example such a value follows the byte 0a and its size as a varint, as in 0a 93 01 for 147 bytes.
bool Recovery::LooksNested(Extent record, uint64_t outer_offset, uint64_t outer_end) {
  const uint64_t payload = outer_offset + kHeaderBytes;
  if (record.begin <= payload) return record.begin == payload;
  const uint64_t lead = std::min<uint64_t>(record.begin - payload, 6);
  const uint8_t* const value = View(record.begin - lead, lead).data + lead;
  if (value[-1] >= 0x80) return false;
  uint64_t size = value[-1];
  for (const uint8_t* at = value - 2; at >= value - lead; --at) {
    if (*at == 0x0a) return record.end - record.begin <= size && record.begin + size < outer_end;
    if (*at < 0x80) break;
    size = size << 7 | (*at & 0x7f);
  }
  return false;
}

// The first sound header that starts from `offset` up to `limit`.
std::optional<uint64_t> Recovery::NextHeader(uint64_t offset, uint64_t limit) {
  while (offset < limit) {
    Bytes bytes = View(offset, kHeaderBytes);
    if (bytes.size < kHeaderBytes) break;
    bytes.size = std::min<uint64_t>(bytes.size, limit - offset + kHeaderBytes - 1);
    if (const size_t found = FindHeader(bytes); found < bytes.size) return offset + found;
    offset += bytes.size - kHeaderBytes + 1;
  }
  return std::nullopt;
}

uint32_t Recovery::ExtendCrc(uint32_t crc, uint64_t begin, uint64_t end) {
  while (begin < end) {
    const Bytes bytes = View(begin, 1);
    const uint64_t size = std::min<uint64_t>(bytes.size, end - begin);
    crc = ActiveKernels().extend_crc(crc, bytes.data, size);
    begin += size;
  }
  return crc;
}

// The bytes from `offset` on: at least `least`, unless the file ends. Valid until the next call.
Bytes Recovery::View(uint64_t offset, uint64_t least) {
  if (offset < begin_ || offset + least > end_) {
    if (cancelled_.load(std::memory_order_relaxed)) throw Cancelled{};
    begin_ = offset;
    end_ = std::max(offset, source_.Reach(offset + kWindowBytes));
    source_.Read(begin_, end_ - begin_, window_.data());
  }
  return {window_.data() + (offset - begin_), end_ - offset};
}

}  // namespace fastrec
