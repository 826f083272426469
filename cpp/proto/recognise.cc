#include "proto/recognise.h"

#include <algorithm>

#include "proto/example.h"
#include "proto/mismatch.h"

namespace fastrec {
namespace {

// What a message shows about its record. Of several, the highest counts.
enum class Evidence { kNothing, kAgainst, kFor };

// ReadField, with a fast path for the fields of an Example.
[[gnu::always_inline]] inline Field NextField(const uint8_t*& at, const uint8_t* end) {
  const unsigned number = at[0] >> 3;
  Bytes content;
  if (number >= 1 && number <= 3 && TakeDelimited(at, end, DelimitedTag(number), content)) {
    return {number, WireType::kDelimited, content};
  }
  return ReadField(at, end);
}

// Weighs the fields numbered 1 to `last_known`, which must be delimited, with `weigh(number,
// content)`.
template <class Weigh>
Evidence WeighFields(Bytes message, unsigned last_known, Weigh weigh) {
  Evidence evidence = Evidence::kNothing;
  bool any_known = message.size == 0;
  try {
    for (const uint8_t* at = message.data; at != message.end() && evidence != Evidence::kFor;) {
      const Field field = NextField(at, message.end());
      if (field.number > last_known) continue;
      any_known = true;
      const bool delimited = field.type == WireType::kDelimited;
      evidence =
          std::max(evidence, delimited ? weigh(field.number, field.bytes) : Evidence::kAgainst);
    }
  } catch (const Mismatch&) {
    return Evidence::kAgainst;
  }
  return any_known ? evidence : Evidence::kAgainst;
}

// Whether it is empty or has values, packed or not.
bool IsList(Bytes list) {
  if (list.size == 0 || list.data[0] == DelimitedTag(1)) return true;
  bool has_values = false;
  ForEachField(list, [&](const Field& field) { has_values |= field.number == 1; });
  return has_values;
}

Evidence WeighFeature(Bytes feature) {
  return WeighFields(feature, 3, [](uint64_t, Bytes list) {
    return IsList(list) ? Evidence::kFor : Evidence::kAgainst;
  });
}

Evidence WeighEntry(Section section, Bytes entry) {
  return WeighFields(entry, 2, [section](uint64_t number, Bytes content) {
    if (number == 1) return IsText(content.text()) ? Evidence::kNothing : Evidence::kAgainst;
    if (section == kFeatures) return WeighFeature(content);
    return WeighFields(content, 1, [](uint64_t, Bytes feature) { return WeighFeature(feature); });
  });
}

Evidence WeighMap(uint64_t section, Bytes map) {
  return WeighFields(map, 1, [section](uint64_t, Bytes entry) {
    return WeighEntry(static_cast<Section>(section), entry);
  });
}

}  // namespace

bool IsExample(Bytes record) {
  return WeighFields(record, kFeatureLists, WeighMap) != Evidence::kAgainst;
}

bool IsText(std::string_view key) {
  return std::ranges::none_of(key, [](unsigned char c) { return c < 0x20 || c == 0x7f; });
}

}  // namespace fastrec
