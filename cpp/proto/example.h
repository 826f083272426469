// The structure of tf.train.Example and SequenceExample:
//
//   Example      {1: map of Feature, 2: map of FeatureList}     (2 only in a SequenceExample)
//   map          {1: repeated entry {1: key, 2: value}}
//   FeatureList  {1: repeated Feature}
//   Feature      {1: BytesList | 2: FloatList | 3: Int64List},  each list {1: values}
// Protobuf allows many encodings of one message, but all known writers use the same, *canonical*
// one. Each function tries that first. Anything else is parsed by protobuf's full rules and
// rewritten in scratch memory, so callers see only the canonical encoding.
#pragma once

#include "base/buffer.h"
#include "proto/wire.h"

namespace fastrec {

// The values are the field numbers.
enum class Kind : uint8_t { kNone, kBytes, kFloat, kInt64 };
enum Section : uint8_t { kFeatures = 1, kFeatureLists = 2 };

// A Feature's values: packed floats, packed varints, or a field numbered 1 for each bytes value.
// No bytes means no values.
struct List {
  Kind kind = Kind::kNone;
  Bytes values;
};

// Memory for rewritten input. Cleared between records.
struct Scratch {
  Pool& pool;
  Arena arena{};

  void Clear() {
    if (arena.capacity() != 0) arena.Clear();
  }
};

struct Entry {
  Bytes key, value;
};
Entry ParseNonCanonicalEntry(Bytes entry, Scratch& scratch);
List ParseNonCanonicalFeature(Bytes feature, Scratch& scratch);

// One entry of a map. Of those with equal keys, the last counts.
inline Entry ParseEntry(Bytes bytes, Scratch& scratch) {
  const uint8_t* at = bytes.data;
  Entry entry;
  const bool canonical = TakeDelimited(at, bytes.end(), DelimitedTag(1), entry.key) &&
                         TakeDelimited(at, bytes.end(), DelimitedTag(2), entry.value) &&
                         at == bytes.end();
  return canonical ? entry : ParseNonCanonicalEntry(bytes, scratch);
}

// Visits (section, map) for each map in a record. Joined Examples have several.
template <class Visit>
[[gnu::always_inline]] inline void ForEachSection(Bytes record, Visit visit) {
  for (const uint8_t* at = record.data; at != record.end();) {
    Section section = kFeatures;
    Bytes map;
    if (!TakeDelimited(at, record.end(), DelimitedTag(kFeatures), map)) {
      const uint8_t* next = at;  // A copy, so that `at` can stay in a register.
      const Field field = ReadField(next, record.end());
      at = next;
      if (!field.IsDelimited(kFeatures) && !field.IsDelimited(kFeatureLists)) continue;
      section = static_cast<Section>(field.number);
      map = field.bytes;
    }
    visit(section, map);
  }
}

[[gnu::always_inline]] inline List ParseFeature(Bytes feature, Scratch& scratch) {
  if (feature.size == 0) return {};
  const uint8_t* at = feature.data;
  const unsigned number = at[0] >> 3;
  Bytes list, values;
  // Unsigned, so this is true for the fields 1 to 3.
  if (number - 1 < 3 && TakeDelimited(at, feature.end(), DelimitedTag(number), list) &&
      at == feature.end()) {
    const auto kind = static_cast<Kind>(number);
    if (list.size == 0) return {kind, list};
    at = list.data;
    bool canonical = TakeDelimited(at, list.end(), DelimitedTag(1), values);
    if (kind == Kind::kBytes) {
      while (canonical && at != list.end()) {
        canonical = TakeDelimited(at, list.end(), DelimitedTag(1), values);
      }
      if (canonical) return {kind, list};
    } else if (canonical && at == list.end() && (kind == Kind::kInt64 || values.size % 4 == 0)) {
      return {kind, values};
    }
  }
  return ParseNonCanonicalFeature(feature, scratch);
}

template <class Visit>
[[gnu::always_inline]] inline void ForEachString(const List& list, Visit visit) {
  ForEachDelimited(list.values, 1, visit);
}

size_t CountValues(const List& list);

// Decodes an Int64List's values. Throws unless they are well formed.
void DecodeIntegers(const List& list, std::vector<int64_t>& values);

}  // namespace fastrec
