// The least work that any checking reader must do, as a yardstick for benchmarks.
#pragma once

#include <span>

#include "io/local_file.h"

namespace fastrec {

// Reads the files, takes a CRC of their bytes and copies them once, on `threads` threads. It knows
// nothing of records. Returns the sum of the CRCs of all stretches of 256 KiB.
uint32_t ReadCheckAndCopy(std::span<const FileInfo> files, unsigned threads);

}  // namespace fastrec
