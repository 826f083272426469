// A pseudo-random order of the numbers below some count, computed instead of stored, so that a
// position is all the state there is. Saved states depend on it: it must never change.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace fastrec {

class Permutation {
 public:
  // Up to `largest_table` numbers are shuffled in a table, which takes time to fill.
  static constexpr uint64_t kLargestTable = 1 << 14, kSmallTable = 1 << 8;
  Permutation(uint64_t count, uint64_t key, uint64_t largest_table = kLargestTable);

  // Replaces each position, which must be below the count, by the number that stands there.
  void Apply(std::span<uint64_t> positions) const;

 private:
  uint64_t Scramble(uint64_t value) const;

  uint64_t count_;
  std::vector<uint16_t> table_;  // For small counts, where a Feistel network is far from uniform.
  int low_bits_ = 0, high_bits_ = 0;
  std::array<uint64_t, 8> keys_{};
};

}  // namespace fastrec
