#include "source/permutation.h"

#include <bit>
#include <numeric>

#include "base/random.h"

namespace fastrec {
namespace {

// `bits` well-mixed bits of `half` and `key`.
uint64_t Round(uint64_t half, uint64_t key, int bits) {
  const uint64_t mixed = (half ^ key) * 0xbf58476d1ce4e5b9;
  return ((mixed ^ (mixed >> 32)) * 0x94d049bb133111eb) >> (64 - bits);
}

}  // namespace

Permutation::Permutation(uint64_t count, uint64_t key, uint64_t largest_table) : count_(count) {
  Random random(key);
  if (count <= largest_table) {
    table_.resize(count);
    std::iota(table_.begin(), table_.end(), uint16_t{0});
    random.Shuffle(table_);
    return;
  }
  const auto bits = static_cast<int>(std::bit_width(count - 1));
  low_bits_ = bits / 2;
  high_bits_ = bits - low_bits_;
  for (uint64_t& round_key : keys_) round_key = random.Next();
}

// A Feistel network: one-to-one on the numbers below the next power of two. Each round XORs one
// half with a hash of the other, which can be undone. A count of 100,000 has halves of 9 and 8
// bits.
inline uint64_t Permutation::Scramble(uint64_t value) const {
  uint64_t high = value >> low_bits_, low = value ^ (high << low_bits_);
  for (size_t i = 0; i < keys_.size(); i += 2) {
    low ^= Round(high, keys_[i], low_bits_);
    high ^= Round(low, keys_[i + 1], high_bits_);
  }
  return high << low_bits_ | low;
}

void Permutation::Apply(std::span<uint64_t> positions) const {
  if (!table_.empty()) {
    for (uint64_t& position : positions) position = table_[position];
    return;
  }
  // A number past the count is scrambled again until it is not. Doing that in rounds, with no
  // branch on the result, lets the CPU work on many numbers at once.
  std::vector<size_t> pending(positions.size());
  std::iota(pending.begin(), pending.end(), size_t{0});
  while (!pending.empty()) {
    for (const size_t at : pending) positions[at] = Scramble(positions[at]);
    size_t kept = 0;
    for (const size_t at : pending) {
      pending[kept] = at;
      kept += positions[at] >= count_;
    }
    pending.resize(kept);
  }
}

}  // namespace fastrec
