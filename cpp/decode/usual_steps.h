// Feature lists of float32 or int64, as every writer encodes them.
#pragma once

#include "base/bytes.h"

namespace fastrec {

// Each takes up to `most` steps of exactly `count` values off the front of `steps`, writes their
// values to `out`, and returns their number. It stops at anything unusual, having perhaps written
// part of one more step.
size_t TakeFloatSteps(Bytes& steps, size_t count, size_t most, uint8_t* out);
size_t TakeIntegerSteps(Bytes& steps, size_t count, size_t most, uint8_t* out);

}  // namespace fastrec
