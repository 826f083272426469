#include "record/framing.h"

#include <algorithm>

#include "simd/kernels.h"

namespace fastrec {
namespace {

constexpr uint64_t kScanBytes = 64 << 10;

// How far past a bad header to look for the offset where its payload's checksum fits.
constexpr uint64_t kFitDistance = 16 << 20;

// Looks through a file, kScanBytes at a time.
class Scanner {
 public:
  Scanner(ByteSource& source, Pool& pool)
      : source_(source), headers_(pool, kScanBytes + kHeaderBytes), payload_(pool, kScanBytes) {}

  // The first sound header from `offset` on, or the file's end, or nothing before `limit`.
  // Offsets must rise from one call to the next.
  std::optional<uint64_t> NextHeader(uint64_t offset, uint64_t limit) {
    while (offset < limit) {
      if (offset + kHeaderBytes > end_) {
        begin_ = offset;
        end_ = source_.Reach(offset + kScanBytes + kHeaderBytes);
        if (offset + kHeaderBytes > end_) return end_;
        source_.Read(begin_, end_ - begin_, headers_.data());
      }
      const size_t found = FindHeader({headers_.data() + (offset - begin_), end_ - offset});
      if (offset + found < end_) return offset + found;
      offset = end_ - kHeaderBytes + 1;
    }
    return std::nullopt;
  }

  uint32_t ExtendCrc(uint32_t crc, uint64_t begin, uint64_t end) {
    for (; begin < end; begin += kScanBytes) {
      const uint64_t size = std::min(kScanBytes, end - begin);
      source_.Read(begin, size, payload_.data());
      crc = ActiveKernels().extend_crc(crc, payload_.data(), size);
    }
    return crc;
  }

  template <class Word>
  Word WordAt(uint64_t offset) {
    uint8_t bytes[sizeof(Word)];
    source_.Read(offset, sizeof bytes, bytes);
    return Load<Word>(bytes);
  }

 private:
  ByteSource& source_;
  Buffer headers_, payload_;
  uint64_t begin_ = 0, end_ = 0;  // What `headers_` holds.
};

// The end of the record at `offset`, whose length is lost: the first later header that follows the
// checksum of all bytes between. This is tried before NextSoundRecord, because a payload may itself
// hold framed records, which are not the file's.
std::optional<uint64_t> EndByChecksum(ByteSource& source, uint64_t offset, Pool& pool) {
  Scanner scanner(source, pool);
  uint32_t crc = 0;
  uint64_t summed = offset + kHeaderBytes;
  for (uint64_t from = offset + kFramingBytes;;) {
    const auto next = scanner.NextHeader(from, offset + kFitDistance);
    if (!next || *next < from) return std::nullopt;
    crc = scanner.ExtendCrc(crc, summed, *next - 4);
    summed = *next - 4;
    if (MaskCrc(crc) == scanner.WordAt<uint32_t>(summed)) return next;
    from = *next + 1;
  }
}

// The first record from `from` on whose two checksums both match, or the file's end.
uint64_t NextSoundRecord(ByteSource& source, uint64_t from, Pool& pool) {
  Scanner scanner(source, pool);
  while (true) {
    source.Release(from);
    const auto next = scanner.NextHeader(from, from + kScanBytes);
    if (!next) {
      from += kScanBytes;
      continue;
    }
    if (source.Reach(*next + 1) == *next) return *next;
    const uint64_t length = scanner.WordAt<uint64_t>(*next);
    const uint64_t end = *next + kFramingBytes + length;
    if (source.Reach(end) == end && MaskCrc(scanner.ExtendCrc(0, *next + kHeaderBytes, end - 4)) ==
                                        scanner.WordAt<uint32_t>(end - 4)) {
      return *next;
    }
    from = *next + 1;
  }
}

}  // namespace

void WriteFrame(uint8_t* header, uint64_t size) {
  Store(header, size);
  Store(header + 8, MaskedCrc(header, 8));
  Store(header + kHeaderBytes + size, MaskedCrc(header + kHeaderBytes, size));
}

bool HeaderCrcMatches(const uint8_t* header) {
  return MaskedCrc(header, 8) == Load<uint32_t>(header + 8);
}

std::optional<DamageCause> HeaderDamage(const uint8_t* header, const Checks& checks) {
  if (Load<uint64_t>(header) == 0 && Load<uint32_t>(header + 8) == 0)
    return DamageCause::kZeroFilled;
  if (checks.crc && !HeaderCrcMatches(header)) return DamageCause::kLengthChecksum;
  return std::nullopt;
}

std::optional<DamageCause> PayloadDamage(const uint8_t* header, uint64_t size,
                                         const Checks& checks) {
  const uint32_t stored = Load<uint32_t>(header + kHeaderBytes + size);
  // Some writers leave out both checksums. Zeros in the second alone are a hole in the file.
  const bool looks_zeroed = stored == 0 && Load<uint32_t>(header + 8) != 0;
  if (!checks.crc && !looks_zeroed) return std::nullopt;
  if (MaskedCrc(header + kHeaderBytes, size) == stored) return std::nullopt;
  return looks_zeroed ? DamageCause::kZeroFilled : DamageCause::kPayloadChecksum;
}

std::optional<uint64_t> RepairLength(const uint8_t* header) {
  uint8_t repaired[kHeaderBytes];
  for (size_t bit = 0; bit <= 8 * kHeaderBytes; ++bit) {
    std::memcpy(repaired, header, kHeaderBytes);
    if (bit < 8 * kHeaderBytes) repaired[bit / 8] ^= static_cast<uint8_t>(1 << (bit % 8));
    if (HeaderCrcMatches(repaired)) return Load<uint64_t>(repaired);
  }
  return std::nullopt;
}

size_t FindHeader(Bytes bytes) {
  if (bytes.size < kHeaderBytes) return bytes.size;
  const size_t starts = bytes.size - kHeaderBytes + 1;
  for (size_t at = 0; at < starts;) {
    // The top byte of any length that we accept is zero, and memchr is quick to find one.
    const auto* zero =
        static_cast<const uint8_t*>(std::memchr(bytes.data + at + 7, 0, starts - at));
    if (!zero) break;
    at = static_cast<size_t>(zero - 7 - bytes.data);
    for (const size_t stop = std::min(starts, at + 16); at < stop; ++at) {
      const uint8_t* header = bytes.data + at;
      const bool plausible = Load<uint64_t>(header) <= kLargestRecord && Load<uint32_t>(header + 8);
      if (plausible && HeaderCrcMatches(header)) return at;
    }
  }
  return bytes.size;
}

uint64_t Resynchronise(ByteSource& source, uint64_t offset, Pool& pool) {
  uint8_t header[kHeaderBytes];
  source.Read(offset, kHeaderBytes, header);
  if (const auto length = RepairLength(header); length && *length <= kLargestRecord) {
    const uint64_t end = offset + kFramingBytes + *length;
    source.Release(end);
    return source.Reach(end);
  }
  if (const auto end = EndByChecksum(source, offset, pool)) return *end;
  return NextSoundRecord(source, offset + 1, pool);
}

}  // namespace fastrec
