// Tells Examples from other messages, which protobuf's rules alone cannot. By those, any message
// whose fields an Example does not know is an Example with no features.
#pragma once

#include "base/bytes.h"

namespace fastrec {

// True if some Feature in the record has a list. With no list anywhere, true only if nothing speaks
// against it: malformed bytes, a known field of another wire type, a key that is not text, or a
// message with none but unknown fields. So an empty record is an Example.
//
// It stops at the first list, and does not vouch for the rest. The record must lie in a Buffer.
bool IsExample(Bytes record);

// Whether there are no control characters.
bool IsText(std::string_view key);

}  // namespace fastrec
