#include "ids/farm_hash.h"

#include <utility>

namespace fastrec::farm {
namespace {

using std::rotr;

uint64_t Word(const uint8_t* text, int number) { return Load<uint64_t>(text + 8 * number); }

// The words a to d are from the two ends of the text, or from further in.
uint64_t MergeFour(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t seed, uint64_t factor,
                   uint64_t& sum) {
  sum = rotr(a + b, 43) + rotr(c, 30) + d;
  return Merge(sum, a + rotr(b + seed, 18) + c, factor);
}

uint64_t OfUpTo64Bytes(Bytes text) {
  const uint8_t *front = text.data, *back = text.end();
  const uint64_t factor = kPrime2 + 2 * text.size;
  const uint64_t first = Word(front, 0) * (text.size <= 32 ? kPrime1 : kPrime2);
  uint64_t sum;
  const uint64_t outer = MergeFour(first, Word(front, 1), Word(back, -1) * factor,
                                   Word(back, -2) * kPrime2, kPrime2, factor, sum);
  if (text.size <= 32) return outer;
  return MergeFour(Word(front, 2) * factor, Word(front, 3), (sum + Word(back, -4)) * factor,
                   (outer + Word(back, -3)) * factor, first, factor, sum);
}

struct Lane {
  uint64_t low = 0, high = 0;

  // Of 32 bytes and two seeds.
  static Lane Of(const uint8_t* half, uint64_t low, uint64_t high) {
    const uint64_t begun = low + Word(half, 0), summed = begun + Word(half, 1) + Word(half, 2);
    return {summed + Word(half, 3),
            rotr(high + begun + Word(half, 3), 21) + rotr(summed, 44) + begun};
  }
};

// What is carried from one block of 64 bytes to the next.
struct State {
  uint64_t x, y, z;
  Lane front{}, back{};

  void Absorb(const uint8_t* block, uint64_t factor, uint64_t weight) {
    x = (rotr(x + y + front.low + Word(block, 1), 37) * factor) ^ (back.high * weight);
    y = rotr(y + front.high + Word(block, 6), 42) * factor + front.low * weight + Word(block, 5);
    z = rotr(z + back.low, 33) * factor;
    front = Lane::Of(block, front.high * factor, x + back.low);
    back = Lane::Of(block + 32, z + back.high, y + Word(block, 2));
    std::swap(x, z);
  }
};

}  // namespace

uint64_t OfOver16Bytes(Bytes text) {
  if (text.size <= 64) return OfUpTo64Bytes(text);
  constexpr uint64_t kSeed = 81, kFirstY = kSeed * kPrime1 + 113;
  State state{kSeed * kPrime2 + Word(text.data, 0), kFirstY,
              Fold(kFirstY * kPrime2 + 113) * kPrime2};
  for (size_t at = 0; at + 64 < text.size; at += 64) state.Absorb(text.data + at, kPrime1, 1);

  // The last block ends with the text, and so may overlap the one before.
  auto& [x, y, z, front, back] = state;
  const uint64_t factor = kPrime1 + 2 * (z & 0xff);
  back.low += (text.size - 1) % 64;
  front.low += back.low;
  back.low += front.low;
  state.Absorb(text.end() - 64, factor, 9);
  return Merge(Merge(front.low, back.low, factor) + Fold(y) * kPrime0 + z,
               Merge(front.high, back.high, factor) + x, factor);
}

}  // namespace fastrec::farm
