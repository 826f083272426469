#include "batch/key_table.h"

#include <set>

#include "base/random.h"

namespace fastrec {

KeyTable::KeyTable(const std::vector<std::string>& keys) {
  for (const std::string& key : keys) keys_.push_back({{}, key});
  TakeFingerprints();
  std::set<Fingerprint> distinct;
  for (const Key& key : keys_) distinct.insert(key.fingerprint);
  middles_matter_ = distinct.size() < keys_.size();
  if (middles_matter_) TakeFingerprints();

  // A sparse table, so that nearly every unwanted key meets an empty slot at once.
  const size_t size = std::bit_ceil(16 * keys_.size() + 512);
  slots_.resize(size + keys_.size());
  shift_ = 64 - std::countr_zero(size);

  // A collision costs a probe in every record: look for a multiplier with none.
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

void KeyTable::TakeFingerprints() {
  for (Key& key : keys_) {
    const std::string padded = key.text + std::string(Fingerprint::kLongestShort, '\0');
    key.fingerprint = FingerprintOf({Bytes::Of(padded).data, key.text.size()});
  }
}

size_t KeyTable::Fill(uint64_t multiplier) {
  multiplier_ = multiplier;
  slots_.assign(slots_.size(), kAbsent);
  size_t collisions = 0;
  for (uint32_t number = 0; number < keys_.size(); ++number) {
    auto at = static_cast<size_t>(hasher().FirstSlot(keys_[number].fingerprint) - slots_.data());
    for (; slots_[at] != kAbsent; ++at) ++collisions;
    slots_[at] = number;
  }
  return collisions;
}

}  // namespace fastrec
