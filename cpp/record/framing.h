// The TFRecord frame around a payload: writing it, checking it, and finding it.
#pragma once

#include <optional>
#include <span>

#include "record/record.h"

namespace fastrec {

// Fills in the frame around the `size` bytes that stand at `header + kHeaderBytes`.
void WriteFrame(uint8_t* header, uint64_t size);

bool HeaderCrcMatches(const uint8_t* header);

// Why this header cannot be believed, if so.
std::optional<DamageCause> HeaderDamage(const uint8_t* header, const Checks& checks);

// What is wrong with the payload of this whole record, if anything.
std::optional<DamageCause> PayloadDamage(const uint8_t* header, uint64_t size,
                                         const Checks& checks);

// The length in a header that is sound but for at most one flipped bit.
std::optional<uint64_t> RepairLength(const uint8_t* header);

// The offset of the first sound header that lies wholly in `bytes`, or their size.
size_t FindHeader(Bytes bytes);

}  // namespace fastrec
