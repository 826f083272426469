// The least work that any checking reader must do, as a yardstick for benchmarks.
#pragma once

#include <span>

#include "io/local_file.h"

namespace fastrec {

// Copies the files' bytes once into a small ring and takes their CRC, on `threads` threads, in
// pieces of a size that divides 256 KiB. It knows nothing of records. Warm files with a mapping
// are copied from that. Returns the sum of the CRCs of all extents of 256 KiB.
uint32_t ReadCheckAndCopy(std::span<const FileInfo> files, unsigned threads, uint64_t piece_bytes);

}  // namespace fastrec
