#include "plan/best_fit.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

namespace fastrec {
namespace {

constexpr uint64_t kAllBits = ~uint64_t{0};

uint32_t LowestBit(uint64_t word) { return static_cast<uint32_t>(std::countr_zero(word)); }

}  // namespace

BestFit::BestFit(uint32_t row_length)
    : row_length_(row_length),
      first_with_room_(row_length + 1, kNone),
      bits_(row_length / 64 + 1),
      words_(bits_.size() / 64 + 1) {}

uint32_t BestFit::Pack(std::span<const uint32_t> lengths) {
  SortLongestFirst(lengths);
  rows_.resize(lengths.size());
  next_.clear();
  for (const uint64_t entry : sorted_) {
    const uint32_t length = row_length_ - static_cast<uint32_t>(entry >> 32);
    uint32_t room = LeastRoomFor(length), row;
    if (room == kNone) {
      room = row_length_;
      row = static_cast<uint32_t>(next_.size());
      next_.push_back(kNone);
    } else {
      row = Take(room);
    }
    rows_[static_cast<uint32_t>(entry)] = row;
    Put(row, room - length);
  }
  for (uint32_t room = 0; (room = LeastRoomFor(room)) != kNone;) Take(room);
  return static_cast<uint32_t>(next_.size());
}

// A radix sort, a byte at a time, which keeps equal lengths in their order.
void BestFit::SortLongestFirst(std::span<const uint32_t> lengths) {
  sorted_.resize(lengths.size());
  unsorted_.resize(lengths.size());
  for (size_t i = 0; i < lengths.size(); ++i) {
    sorted_[i] = uint64_t{row_length_ - lengths[i]} << 32 | i;
  }
  for (int shift = 0; shift < 32 && (row_length_ >> shift) != 0; shift += 8) {
    sorted_.swap(unsorted_);
    std::array<uint32_t, 256> starts{};
    for (const uint64_t entry : unsorted_) ++starts[entry >> (32 + shift) & 255];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0u);
    for (const uint64_t entry : unsorted_) sorted_[starts[entry >> (32 + shift) & 255]++] = entry;
  }
}

uint32_t BestFit::LeastRoomFor(uint32_t length) const {
  uint32_t word = length / 64;
  if (const uint64_t found = bits_[word] & kAllBits << length % 64) {
    return word * 64 + LowestBit(found);
  }
  uint64_t wanted = kAllBits << ++word % 64;
  for (uint32_t group = word / 64; group < words_.size(); ++group, wanted = kAllBits) {
    if (const uint64_t found = words_[group] & wanted) {
      word = group * 64 + LowestBit(found);
      return word * 64 + LowestBit(bits_[word]);
    }
  }
  return kNone;
}

void BestFit::Put(uint32_t row, uint32_t room) {
  next_[row] = first_with_room_[room];
  first_with_room_[room] = row;
  bits_[room / 64] |= uint64_t{1} << room % 64;
  words_[room / 4096] |= uint64_t{1} << room / 64 % 64;
}

uint32_t BestFit::Take(uint32_t room) {
  const uint32_t row = first_with_room_[room];
  first_with_room_[room] = next_[row];
  bits_[room / 64] ^= uint64_t{next_[row] == kNone} << room % 64;
  words_[room / 4096] ^= uint64_t{bits_[room / 64] == 0} << room / 64 % 64;
  return row;
}

}  // namespace fastrec
