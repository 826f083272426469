#include "record/framing.h"

#include <algorithm>

#include "io/mapping.h"
#include "simd/kernels.h"

namespace fastrec {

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

}  // namespace fastrec
