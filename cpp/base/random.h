// Pseudo-random numbers that are the same on every platform and in every release.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace fastrec {

__extension__ using Uint128 = unsigned __int128;

// The SplitMix64 generator of Steele, Lea and Flood.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Next() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  // From 0 to bound - 1, with a bias of at most bound / 2^64. Next() / 2^64 is a fraction below 1,
  // and the high half of the product is that fraction of the bound.
  uint64_t Below(uint64_t bound) { return static_cast<uint64_t>(Uint128{Next()} * bound >> 64); }

  // Not std::shuffle, whose result depends on the standard library.
  template <class T>
  void Shuffle(std::vector<T>& items) {
    for (size_t left = items.size(); left > 1; --left) {
      std::swap(items[left - 1], items[Below(left)]);
    }
  }

 private:
  uint64_t state_;
};

}  // namespace fastrec
