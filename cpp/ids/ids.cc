#include "ids/ids.h"

#include "ids/farm_hash.h"
#include "proto/mismatch.h"
#include "simd/varint.h"

namespace fastrec {

void Ids::Of(std::span<const Bytes> strings, int64_t* ids) const {
  const uint64_t divisor = buckets;
  const bool is_power_of_two = (divisor & (divisor - 1)) == 0;  // Dividing is slow on older CPUs.
  auto bucket = [&](uint64_t hash) {
    return is_power_of_two ? hash & (divisor - 1) : hash % divisor;
  };
  if (!vocabulary) {
    for (const Bytes string : strings) *ids++ = static_cast<int64_t>(bucket(FarmHash(string)));
    return;
  }
  if (strings.empty()) return;
  uint64_t hashes[kAtOnce];
  for (size_t i = 0; i < strings.size(); ++i) hashes[i] = FarmHash(strings[i]);
  vocabulary->Find(strings, hashes, ids);
  for (size_t i = 0; i < strings.size(); ++i) {
    if (ids[i] != Vocabulary::kUnknown) continue;
    if (divisor == 0 && !fallback) {
      Mismatch mismatch(MismatchCause::kUnknownValue, static_cast<int64_t>(i));
      mismatch.detail = strings[i].text().substr(0, 200);
      throw mismatch;
    }
    ids[i] = fallback ? *fallback : static_cast<int64_t>(vocabulary->size() + bucket(hashes[i]));
  }
}

uint64_t Ids::Of(const List& list, uint64_t count, int64_t* ids) const {
  Bytes strings[kAtOnce];
  uint64_t found = 0, done = 0;
  auto convert_until = [&](uint64_t end) {
    Of({strings, end - done}, ids + done);
    done = end;
  };
  auto add = [&](Bytes string) {
    if (found++ >= count) return;
    strings[found - 1 - done] = string;
    if (found - done == kAtOnce) convert_until(found);
  };
  Decimal digits[kAtOnce];
  if (list.kind == Kind::kBytes) {
    ForEachString(list, add);
  } else {
    for (const uint8_t* at = list.values.data; at != list.values.end();) {
      uint64_t value;
      const size_t size = DecodeVarint(at, value);
      if (size == 0 || (at += size) > list.values.end()) ThrowMalformed();
      add(found < count ? digits[found - done].Of(static_cast<int64_t>(value)) : Bytes{});
    }
  }
  convert_until(std::min(found, count));
  return found;
}

}  // namespace fastrec
