// Packs records whose outputs differ in length: the fullest first, each into the first row that has
// room for all of its outputs. Saved states depend on the result: it must never change.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace fastrec {

// One output of a pack.
struct Lengths {
  std::span<const uint32_t> of_records;  // By number. None may exceed the row's.
  uint32_t of_row;
};

// Sets the row of each of the records, and returns the number of rows.
uint32_t FirstFit(std::span<const Lengths> outputs, std::span<const uint64_t> numbers,
                  std::vector<uint32_t>& rows);

}  // namespace fastrec
