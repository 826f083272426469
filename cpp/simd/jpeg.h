// The inner loops of decoding a baseline JPEG. Every version gives the same bytes as libjpeg-turbo.
//
// A *block* is 8 x 8 samples of one component. It is stored as Huffman *symbols*, one for each
// coefficient that is not zero. Where a symbol starts depends on the one before, so a loop over
// them mostly waits. These loops fill the waits with other *lanes*, which read elsewhere.
#pragma once

#include <array>
#include <vector>

#include "simd/rows.h"

namespace fastrec {

// Tables are looked up by the next 11 bits. Longer codes lie in the top 1/64 of all bit strings,
// which is looked up by the next 16.
inline constexpr int kShortCodeBits = 11;
inline constexpr uint32_t kShortCodes = 1 << kShortCodeBits, kFirstLongCode = 0xfc00;
inline constexpr uint32_t kCodeEntries = kShortCodes + (1 << 16) - kFirstLongCode;

inline uint32_t EntryOf(uint64_t bits) {
  const auto code = static_cast<uint32_t>(bits >> 48);
  const uint32_t in_short = code >> (16 - kShortCodeBits), in_long = code - kFirstLongCode;
  return static_cast<int32_t>(in_long) >= 0 ? in_long + kShortCodes : in_short;
}

// At least 57 bits from a position on, with the first at the top.
inline uint64_t BitsAt(const uint8_t* data, uint32_t position) {
  return __builtin_bswap64(Load<uint64_t>(data + position / 8)) << position % 8;
}

// A code, and the `size` bits after it, which hold a coefficient.
struct Symbol {
  static constexpr uint8_t kEndOfBlock = 63;

  uint8_t length = 0;  // Of the code. 0 if there is none, or if no sound file has its symbol.
  uint8_t size = 0;
  // In coefficients: its own, and the zeros before it. A broken symbol ends its block too.
  uint8_t advance = kEndOfBlock;
  uint8_t bits = 0;  // Length and size.

  int32_t ValueIn(uint64_t from) const;
};
using SymbolTable = std::array<Symbol, kCodeEntries>;

// Indexed by a 1 and then a coefficient's bits. Those that start with 0 are negative.
inline constexpr auto kValues = [] {
  std::array<int16_t, 1 << 12> values{};
  for (int one = 2; one < 1 << 12; one *= 2) {
    for (int bits = 0; bits < one; ++bits) {
      values[static_cast<size_t>(one + bits)] =
          static_cast<int16_t>(bits < one / 2 ? bits - one + 1 : bits);
    }
  }
  return values;
}();

inline int32_t Symbol::ValueIn(uint64_t from) const {
  return kValues[(from << length >> 1 | uint64_t{1} << 63) >> (63 - size)];
}

// Finding where blocks start

// All symbols whose codes lie within the bits that were looked up, as fields that can be summed.
// It stops before the end of a block, so that further lookups stay there.
using Skip = uint16_t;
inline constexpr uint32_t kSkipBits = 0x7f, kSkipAdvanceShift = 7, kSkipEndsBlock = 0x8000;
inline constexpr Skip kSkipSingly = 64 << kSkipAdvanceShift;  // It takes a closer look.
using SkipTable = std::array<Skip, kCodeEntries>;

// Where a lane stands: at the start of one of the blocks that take turns, or within it.
struct LaneState {
  const Skip *first, *later;  // For a step's first lookup, and for its others.
  const LaneState* next[2];   // If the block goes on, and if it has ended.
  uint32_t end_bits;          // Of the last block's end, if this is a start.
  uint32_t is_start;
  const Symbol *dc, *ac;
};

// In a block's position, if it holds what no sound file does.
inline constexpr uint32_t kBrokenBlock = 1u << 31;

struct Lane {
  const LaneState* state;
  uint32_t* found;  // After the position of the block that it is in.
  uint32_t position, coefficient;
};

inline constexpr size_t kLanes = 6;

// A step finds at most one block, and moves less far than this.
inline constexpr uint32_t kMostStepBits = 64 * 27;

// Reading blocks

// A symbol that lies within 10 bits. Bits 0 to 7 have its bits, 8 to 15 four times its advance, and
// the rest its value. A longer symbol gives kWait, which takes no bits and advances by 1. Three
// waits stay short of a multiple of 4, so their stores land on the DC, which is set later.
using AcEntry = uint32_t;
inline constexpr AcEntry kWait = 1 << 8;
inline constexpr int kCoefficientBits = 10;

struct AcTables {
  SymbolTable symbols;
  std::array<AcEntry, 1 << kCoefficientBits> coefficients;
};

// Coefficients, in the order in which the inverse DCT multiplies them; see PlaceInBlock.
struct alignas(32) Block : std::array<int16_t, 64> {};

// Frequencies are paired on both axes, as in (0, 4), (2, 6), (1, 3), (5, 7).
constexpr size_t PlaceInBlock(size_t row, size_t column) {
  constexpr size_t kPaired[] = {0, 4, 2, 5, 1, 6, 3, 7};
  return kPaired[row] / 2 * 16 + kPaired[column] * 2 + kPaired[row] % 2;
}

// Each of eight samples is the sum of the frequencies times a row of this. The last four samples
// have the same rows backwards, with the odd frequencies negated.
inline constexpr int16_t kCosines[4][8] = {
    {8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
    {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
    {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
    {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363},
};
inline constexpr int kColumnShift = 11, kRowShift = 18;

// Between the two passes, photographs stay under a quarter of this. Beyond it, libjpeg-turbo's
// result depends on the CPU.
inline constexpr int32_t kLargestColumnResult = (1 << 14) - 1;

// The fractions that vector kernels multiply colour differences by: of 2^15 for red and blue, and
// of 2^16 for green. They give the portable kernel's result for every input.
inline constexpr int16_t kRedOfCr = 13173, kBlueOfCb = 25297, kGreenOfCb = -22554,
                         kGreenOfCr = 18734;

struct BlockToRead {
  uint32_t position;  // After its DC symbol.
  uint32_t index;     // Among the Blocks.
};

struct JpegKernels {
  const char* name;

  // Takes `steps` steps in each of kLanes lanes, or in one.
  void (*find_blocks)(const uint8_t* data, Lane* lanes, size_t steps);
  void (*find_blocks_singly)(const uint8_t* data, Lane* lane, size_t steps);

  // Fills in the AC coefficients of sound blocks, whose `count` is a multiple of 4. Overwrites
  // their DC coefficients, and may read kMostStepBits * 4 past their ends.
  void (*read_blocks)(const uint8_t* data, const AcTables& tables, const BlockToRead* wanted,
                      size_t count, Block* blocks);

  // Turns an even `count` of blocks into samples, side by side, and leaves them zero. Returns false
  // if a value was over kLargestColumnResult.
  bool (*inverse_dct)(Block* blocks, size_t count, const Block& quantisation, Rows<uint8_t> out);

  // Makes two samples of each of `count`. Each is 3/4 its own and 1/4 its neighbour's, down and
  // across, with a `bias` in sixteenths. Reads one sample before the rows.
  // This and the next may read and write up to 32 pixels past the ends.
  void (*double_row)(const uint8_t* near, const uint8_t* far, size_t count,
                     std::array<uint8_t, 2> bias, uint8_t* out);

  void (*to_rgb)(const uint8_t* y, const uint8_t* cb, const uint8_t* cr, size_t count,
                 uint8_t* out);
};

// As for ResizeKernels.
const std::vector<const JpegKernels*>& SupportedJpegKernels();
const JpegKernels& ActiveJpegKernels();
const JpegKernels* Avx2JpegKernels();
const JpegKernels* NeonJpegKernels();
const JpegKernels* PortableJpegKernels();

// For each coefficient in the order of the file, its PlaceInBlock.
inline constexpr auto kZigzag = [] {
  std::array<uint8_t, 64> order{};
  for (size_t diagonal = 0, at = 0; diagonal < 15; ++diagonal) {
    for (size_t step = 0; step <= diagonal; ++step) {
      const size_t row = diagonal % 2 ? step : diagonal - step, column = diagonal - row;
      if (row < 8 && column < 8) order[at++] = static_cast<uint8_t>(PlaceInBlock(row, column));
    }
  }
  return order;
}();

}  // namespace fastrec
