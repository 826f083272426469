#include "example/key_table.h"

#include "base/random.h"

namespace fastrec {

KeyTable::KeyTable(std::vector<std::string> keys) : keys_(std::move(keys)) {
  // A sparse table, so that most unwanted keys meet an empty slot at once.
  const size_t size = std::bit_ceil(8 * keys_.size() + 64);
  slots_.resize(size + keys_.size());
  shift_ = 64 - std::countr_zero(size);

  // A collision costs a mispredicted branch in every record: look for a multiplier with none.
  Random random(0);
  uint64_t best = 0;
  size_t fewest = SIZE_MAX;
  for (int attempt = 0; attempt < 32 && fewest != 0; ++attempt) {
    const uint64_t multiplier = random.Next() | 1;
    if (const size_t collisions = Fill(multiplier); collisions < fewest) {
      fewest = collisions;
      best = multiplier;
    }
  }
  if (best != multiplier_) Fill(best);
}

size_t KeyTable::Fill(uint64_t multiplier) {
  multiplier_ = multiplier;
  slots_.assign(slots_.size(), {});
  size_t collisions = 0;
  for (uint32_t number = 0; number < keys_.size(); ++number) {
    const std::string padded = keys_[number] + std::string(8, '\0');
    const Print print = Print::Of({Bytes::Of(padded).data, keys_[number].size()});
    size_t at = print.Home(multiplier_, shift_);
    for (; slots_[at].number != kAbsent; ++collisions) ++at;
    slots_[at] = {print, number};
  }
  return collisions;
}

}  // namespace fastrec
