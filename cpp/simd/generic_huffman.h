// The Huffman loops of JpegKernels. They need no vectors, but gain from newer shift instructions.
#pragma once

#include <algorithm>

#include "simd/jpeg.h"

namespace fastrec {

// Goes to the end of a block that has no symbol for that, or is broken.
[[gnu::noinline]] inline void EndBlockSingly(const uint8_t* data, Lane& lane) {
  const LaneState& state = *lane.state;
  uint32_t position = lane.position;
  for (uint32_t coefficient = lane.coefficient; coefficient < 64;) {
    const Symbol symbol = (coefficient ? state.ac : state.dc)[EntryOf(BitsAt(data, position))];
    position += symbol.bits;
    coefficient += symbol.advance;
    if (symbol.length == 0 || (coefficient > 64 && symbol.size != 0)) [[unlikely]] {
      lane.found[-1] |= kBrokenBlock;
      ++position;
      break;
    }
  }
  *lane.found++ = position;
  lane = {state.next[1], lane.found, position, 0};
}

// A step is three lookups, which cover about six symbols. Only then does it see to a block's end,
// and without a branch.
template <size_t kCount>
[[gnu::always_inline]] inline void FindBlocks(const uint8_t* data, Lane* lanes, size_t steps) {
  while (steps-- != 0) {
    uint64_t bits[kCount];
    uint32_t sums[kCount];
#pragma GCC unroll 8
    for (size_t at = 0; at < kCount; ++at) {
      bits[at] = BitsAt(data, lanes[at].position);
      sums[at] = lanes[at].state->first[EntryOf(bits[at])];
    }
#pragma GCC unroll 2
    for (int lookup = 0; lookup < 2; ++lookup) {
#pragma GCC unroll 8
      for (size_t at = 0; at < kCount; ++at) {
        sums[at] += lanes[at].state->later[bits[at] << sums[at] % 64 >> (64 - kShortCodeBits)];
      }
    }
#pragma GCC unroll 8
    for (size_t at = 0; at < kCount; ++at) {
      Lane& lane = lanes[at];
      const uint32_t coefficient = lane.coefficient + (sums[at] >> kSkipAdvanceShift & 0xff);
      if (coefficient >= 64) [[unlikely]] {
        EndBlockSingly(data, lane);
        continue;
      }
      const LaneState* const state = lane.state->next[sums[at] >= kSkipEndsBlock];
      const uint32_t position = lane.position + (sums[at] & kSkipBits) + state->end_bits;
      const uint32_t is_start = state->is_start;
      *lane.found = position;
      lane = {state, lane.found + is_start, position, coefficient & (is_start - 1)};
    }
  }
}

// Where each quarter of a coefficient's number is stored. What is no coefficient lands on the DC.
inline constexpr auto kPlaceOfQuarter = [] {
  std::array<uint8_t, 4 * 64 + 4 * 256> places{};
  for (size_t at = 0; at < 64; ++at) places[4 * at] = kZigzag[at];
  return places;
}();

// Four blocks at a time, until all have ended. A step reads any one symbol, and three short ones.
[[gnu::always_inline]] inline void ReadBlocks(const uint8_t* data, const AcTables& tables,
                                              const BlockToRead* wanted, size_t count,
                                              Block* blocks) {
  constexpr size_t kCount = 4;
  constexpr size_t kLast = 4 * 63;
  for (const BlockToRead* const end = wanted + count; wanted != end; wanted += kCount) {
    uint32_t positions[kCount];
    size_t quarters[kCount] = {};
    int16_t* outs[kCount];
    for (size_t at = 0; at < kCount; ++at) {
      positions[at] = wanted[at].position;
      outs[at] = blocks[wanted[at].index].data();
    }
    for (size_t slowest = 0; slowest != kLast;) {
      uint64_t bits[kCount];
#pragma GCC unroll 4
      for (size_t at = 0; at < kCount; ++at) {
        bits[at] = BitsAt(data, positions[at]) | 1;  // That bit counts the shifts.
        const Symbol& symbol = tables.symbols[EntryOf(bits[at])];
        quarters[at] += 4 * size_t{symbol.advance};
        const auto value = static_cast<int16_t>(symbol.ValueIn(bits[at]));
        bits[at] <<= symbol.bits;
        outs[at][kPlaceOfQuarter[quarters[at]]] = value;
      }
#pragma GCC unroll 3
      for (int lookup = 0; lookup < 3; ++lookup) {
#pragma GCC unroll 4
        for (size_t at = 0; at < kCount; ++at) {
          const AcEntry next = tables.coefficients[bits[at] >> (64 - kCoefficientBits)];
          bits[at] <<= next % 64;
          quarters[at] += next >> 8 & 0xff;
          outs[at][kPlaceOfQuarter[quarters[at]]] = static_cast<int16_t>(next >> 16);
        }
      }
      slowest = kLast;
#pragma GCC unroll 4
      for (size_t at = 0; at < kCount; ++at) {
        positions[at] += static_cast<uint32_t>(std::countr_zero(bits[at]));
        quarters[at] = std::min(quarters[at] & ~size_t{3}, 4 * size_t{64});
        slowest = std::min(slowest, quarters[at]);
      }
    }
  }
}

}  // namespace fastrec
