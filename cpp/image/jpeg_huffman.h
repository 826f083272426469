// The tables by which the JPEG kernels read a file's Huffman codes.
#pragma once

#include <span>

#include "simd/jpeg.h"

namespace fastrec {

// As a file gives it.
struct HuffmanCode {
  std::array<uint8_t, 16> counts{};    // Of the codes of each length, from 1.
  std::array<uint8_t, 256> symbols{};  // In the order of their codes. The rest are 0.

  bool operator==(const HuffmanCode&) const = default;
};

// For the blocks of one or more components.
class HuffmanTables {
 public:
  // Returns false if a code is broken or unusual. Costs nothing for the same codes as last time.
  bool Build(const HuffmanCode& dc, const HuffmanCode& ac);

  SymbolTable dc;
  AcTables ac;
  SkipTable from_start, from_within;  // Of a block.
  uint32_t end_bits = 0;              // Of the symbol that ends a block.

 private:
  HuffmanCode dc_code_, ac_code_;
  bool built_ = false;
};

}  // namespace fastrec
