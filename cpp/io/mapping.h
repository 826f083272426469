// Copying from a mapped file, which may shrink at any moment without killing the process.
#pragma once

#include <span>

#include "base/bytes.h"

namespace fastrec {

// Maps a whole file for reading in random order. Returns null if the system refuses.
const uint8_t* MapFile(int descriptor, uint64_t size);
void UnmapFile(const uint8_t* mapping, uint64_t size);

// Puts our SIGBUS handler in front of whichever is installed now. It passes on every signal that
// does not come from CopyFromMappings.
void GuardMappings();

struct MappedCopy {
  Bytes from;
  uint8_t* to;
};

// Returns false if some page could not be read, in which case any of the copies may be missing.
bool CopyFromMappings(std::span<const MappedCopy> copies);

// Asks the kernel to start fetching these mapped bytes from the disk.
void PrefetchMapped(Bytes bytes);

}  // namespace fastrec
