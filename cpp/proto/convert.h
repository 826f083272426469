// From the types of the lists to a column's. A value that does not fit throws a Mismatch.
#pragma once

#include <span>

#include "proto/mismatch.h"
#include "proto/types.h"

namespace fastrec {

void ConvertIntegers(std::span<const int64_t> values, Type type, uint8_t* out);

// Narrower floats are rounded to nearest even. A finite value never becomes infinite.
void ConvertFloats(Bytes packed, Type type, uint8_t* out);

// Reverses the bytes of each number, and of each half of a complex one.
void SwapBytes(Type type, uint8_t* data, size_t size);

}  // namespace fastrec
