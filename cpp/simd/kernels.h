// The inner loops that have a version for each instruction set, and the choice between them.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "simd/entries.h"

namespace fastrec {

inline constexpr size_t kBadVarints = SIZE_MAX;
inline constexpr size_t kCacheLine = 64;

// What to fetch from memory while reading on from `at`. It need not be a valid address.
inline uintptr_t Ahead(const uint8_t* at) { return reinterpret_cast<uintptr_t>(at) + 3072; }

struct Kernels {
  const char* name;

  // The CRC-32C of some bytes whose CRC is `crc` (0 for none), followed by `data`.
  uint32_t (*extend_crc)(uint32_t crc, const uint8_t* data, size_t size);

  // Whether the record at `header` has a payload of `size` bytes, and both its checksums hold.
  bool (*check_record)(const uint8_t* header, size_t size);

  // As `extend_crc` and `check_record`, but these also copy the bytes to `to`, and check the copy.
  // They are for bytes that are not in the cache, and prefetch as many from `coming` or
  // Ahead(from).
  uint32_t (*copy_crc)(uint32_t crc, const uint8_t* from, size_t size, uint8_t* to);
  bool (*copy_record)(const uint8_t* header, size_t size, uint8_t* to, uintptr_t coming);

  // Decodes packed varints and returns their number, or kBadVarints if they are malformed or more
  // than `capacity`. Reads up to kSlack bytes past the input; never writes past `capacity`.
  size_t (*decode_varints)(const uint8_t* data, size_t size, int64_t* out, size_t capacity);

  // Steps over the next entry of each record, and returns whether they all fit the pattern and
  // their records. If not, the group is spoilt.
  bool (*step_over_entries)(const EntryPattern& pattern, EntryGroup& group);

  // Stores the values of those entries as int64, and returns whether each is one varint of up to 8
  // bytes.
  bool (*decode_group_integers)(const EntryGroup& group, uint8_t* out);
};

// `Crc` is as CrcKernels, and `Entries` as EntryKernels.
template <class Crc, class Entries>
constexpr Kernels KernelsFrom(const char* name, decltype(Kernels::decode_varints) varints) {
  return {name,    Crc::ExtendCrc,    Crc::CheckRecord,       Crc::CopyCrc, Crc::CopyRecord,
          varints, Entries::StepOver, Entries::DecodeIntegers};
}

// The kernels that this CPU can run, fastest first. The last is the portable one.
const std::vector<const Kernels*>& SupportedKernels();

// The fastest, or the one that the environment variable FASTREC_KERNELS names.
// Throws std::invalid_argument if that is not among the supported ones.
const Kernels& ActiveKernels();

// Whether FASTREC_KERNELS names an older instruction set than this one.
bool IsHeldBack(std::string_view name);

// The first of some other family's kernels, fastest first, that is not held back.
template <class Family>
const Family& FastestAllowed(const std::vector<const Family*>& supported) {
  return **std::ranges::find_if_not(supported, IsHeldBack, &Family::name);
}

// Each is null where the build's target or the CPU lacks the instructions.
const Kernels* Avx512Kernels();
const Kernels* Avx2Kernels();
const Kernels* Sse42Kernels();
const Kernels* NeonKernels();
const Kernels* PortableKernels();

// TFRecord stores checksums scrambled, so that a CRC of bytes that hold CRCs stays strong.
inline uint32_t MaskCrc(uint32_t crc) { return std::rotr(crc, 15) + 0xa282ead8u; }

inline uint32_t MaskedCrc(const uint8_t* data, size_t size) {
  return MaskCrc(ActiveKernels().extend_crc(0, data, size));
}

}  // namespace fastrec
