// Feature lists of float32 or int64, in the canonical encoding.
#pragma once

#include "base/bytes.h"

namespace fastrec {

// Each takes up to `most` timesteps of exactly `count` values off the front of `timesteps`, writes
// their values to `out`, and returns their number. It stops at anything non-canonical, having
// perhaps written part of one more timestep.
size_t TakeFloatTimesteps(Bytes& timesteps, size_t count, size_t most, uint8_t* out);
size_t TakeIntegerTimesteps(Bytes& timesteps, size_t count, size_t most, uint8_t* out);

}  // namespace fastrec
