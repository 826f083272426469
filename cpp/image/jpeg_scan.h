// Finds where each block of a JPEG's scan starts, so that any block can be read by itself.
//
// Only restart markers say where blocks start, and most files have none. But Huffman codes fall
// into step by themselves: a lane that starts at any byte reads nonsense for some blocks, and then
// the true ones. So several lanes start at once. A lane counts from where the one before it has
// found the same block of the same component, since from there on the two read alike.
#pragma once

#include "image/jpeg_huffman.h"

namespace fastrec {

// One thread's, reused from image to image.
class JpegScan {
 public:
  // The blocks of one place in the image, which follow each other, are an MCU.
  static constexpr size_t kMostBlocksInMcu = 10;
  static constexpr size_t kMostBytes = 1 << 27;  // Positions in it leave room for kBrokenBlock.

  // `stored` runs from the scan's start to the file's end. `mcu` has each block's tables, and
  // `interval` is the number of MCUs between restart markers, or 0. Finds the first MCUs, and
  // returns false if they are broken, cut or unusual.
  bool Find(const JpegKernels& kernels, Bytes stored, std::span<const HuffmanTables* const> mcu,
            size_t interval, size_t wanted_mcus, size_t all_mcus);

  // The scan without its markers. It can be read far past its end.
  const uint8_t* data() const { return data_.data(); }

  // In bits. An interval's last block may be followed by padding.
  std::span<uint32_t> positions() { return positions_; }

  size_t held_bytes() const { return data_.size() + 4 * (positions_.capacity() + found_.size()); }

 private:
  struct Part {
    uint32_t begin = 0, end = 0;  // In bits.
    size_t turn = 0;              // Of its first block among `states_`.
    size_t most = 0;              // Blocks.
    std::span<const uint32_t> found{};
  };

  void Unstuff(Bytes stored, bool has_restarts);
  void LinkStates(std::span<const HuffmanTables* const> mcu);
  void Walk(std::span<Part> parts, size_t first_lane);
  bool FindByGuessing(uint32_t begin, uint32_t end, size_t wanted, size_t all);
  bool Join(const Part& part, uint32_t end, size_t first);
  bool FindBetweenRestarts(size_t interval_blocks, size_t wanted);

  const JpegKernels* kernels_ = nullptr;
  std::vector<uint8_t> data_;
  std::vector<uint32_t> ends_;  // Of the intervals.
  std::array<LaneState, 2 * kMostBlocksInMcu> states_;
  size_t turns_ = 0;  // After so many blocks, the tables repeat.
  std::vector<uint32_t> positions_, found_;
};

}  // namespace fastrec
