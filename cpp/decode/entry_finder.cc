#include "decode/entry_finder.h"

#include <algorithm>

#include "decode/canonical.h"

namespace fastrec {
namespace {

constexpr int64_t kNotAllStored = INT64_MIN / 2;

}  // namespace

[[gnu::always_inline]] inline bool EntryFinder::Store(Key& key, Bytes feature, uint64_t row) {
  using enum Shortcut;
  uint8_t* const out = key.rows + key.stride * row;
  if (key.shortcut == kOneInteger) return StoreShortIntegers(feature, 1, out);
  if (key.shortcut == kOneFloat) return StoreShortFloats(feature, 1, out);
  if (key.shortcut == kOneId) {
    key.string = feature.data + 4;
    return IsShortList(feature, Kind::kBytes);
  }
  if (key.shortcut == kOneString) return StoreShortString(feature, *strings_, out);
  if (key.shortcut == kIntegers) return StoreShortIntegers(feature, key.count, out);
  return key.shortcut == kFloats && StoreShortFloats(feature, key.count, out);
}

EntryFinder::EntryFinder(const Schema& schema, Scratch& scratch)
    : schema_(schema),
      scratch_(scratch),
      hasher_(schema.keys.hasher()),
      keys_(schema.shortcuts.size()) {
  for (size_t number = 0; number < keys_.size(); ++number) {
    Key& key = keys_[number];
    key.fingerprint = schema.keys.fingerprint(number);
    key.size = static_cast<uint32_t>(std::min<size_t>(schema.keys.size(number), UINT32_MAX));
    const Kind kind = schema.shortcuts[number].kind;
    if (kind != Kind::kNone) {
      const Schema::Derived& facts = schema.derived[schema.shortcuts[number].column];
      key.count = static_cast<uint32_t>(facts.member_elements);
      key.stride = static_cast<uint32_t>(facts.elements * facts.width);
    }
    if (kind == Kind::kInt64)
      key.shortcut = key.count == 1 ? Shortcut::kOneInteger : Shortcut::kIntegers;
    if (kind == Kind::kFloat)
      key.shortcut = key.count == 1 ? Shortcut::kOneFloat : Shortcut::kFloats;
    if (kind == Kind::kBytes) {
      const bool is_id = schema.columns[schema.shortcuts[number].column].ids.has_value();
      key.shortcut = is_id ? Shortcut::kOneId : Shortcut::kOneString;
    }
    if (key.size > Fingerprint::kLongestShort) continue;
    key.prefix = 0x000a000a | key.size << 24;
    key.mask = Fingerprint::MaskFor(key.size);
  }
}

void EntryFinder::BeginPiece(const BatchBuilder& batch, Arena& strings) {
  strings_ = &strings;
  for (size_t number = 0; number < keys_.size(); ++number) {
    const auto [kind, column, member] = schema_.shortcuts[number];
    if (kind == Kind::kNone) continue;
    keys_[number].rows = batch.dense(column) + member * schema_.derived[column].width;
  }
}

// Those of a stack are made together, so that their searches of a vocabulary overlap.
void EntryFinder::StoreIds(uint64_t row) {
  for (const size_t column : schema_.of_single_ids) {
    const Schema::Derived& facts = schema_.derived[column];
    const auto numbers =
        facts.member_keys.empty() ? std::span(&facts.key, 1) : std::span(facts.member_keys);
    for (size_t member = 0; member < numbers.size();) {
      const size_t first = member;  // Of neighbours whose strings have all been noted.
      for (; member < numbers.size() && member - first < Ids::kAtOnce; ++member) {
        const Key& key = keys_[numbers[member]];
        if (key.feature.stamp != stamp_ || key.feature.value.data) break;
        noted_[member - first] = {key.string, key.string[-1]};
      }
      if (member == first) {
        ++member;
        continue;
      }
      const Key& key = keys_[numbers[first]];
      try {
        schema_.columns[column].ids->Of({noted_, member - first},
                                        reinterpret_cast<int64_t*>(key.rows + key.stride * row));
      } catch (Mismatch& mismatch) {
        mismatch.column = static_cast<int64_t>(column);
        mismatch.member = first + static_cast<size_t>(mismatch.found);
        throw;
      }
    }
  }
}

// Both of these take entries of under 128 bytes with short keys, and stop at anything else:
//   0a <size> 0a <key size> <key> 12 <feature size> <feature>
// They make no calls and are not inlined, so that their variables stay in registers.

// Writers nearly always repeat their order of keys. Knowing which comes next, the CPU need not wait
// for a lookup, and can work on several entries at once.
[[gnu::noinline, gnu::aligned(64)]] const uint8_t* EntryFinder::ScanExpectedEntries(
    const uint8_t* at, const uint8_t* end, uint64_t row) {
  const uint64_t stamp = stamp_;
  Key* last = last_;
  int64_t stored = 0;
  for (Key* key = last->next; key && at != end; key = key->next) {
    const size_t size = at[1], feature_size = size - key->size - 4;
    const Bytes feature{at + 6 + key->size, feature_size};
    // For the key "id" the prefix is 0x020a000a, or 0a 00 0a 02. The mask hides the entry's size
    // but for its top bit, which must be clear. A size too small for the key makes `feature_size`
    // wrap round, and then it equals no two bytes. All loads stay within kSlack of `at`.
    const uint64_t differences =
        ((Load<uint32_t>(at) & 0xffff80ff) ^ key->prefix) |
        ((Load<uint64_t>(at + 4) & key->mask.head) ^ key->fingerprint.head) |
        ((Load<uint64_t>(at + 12) & key->mask.tail) ^ key->fingerprint.tail) |
        (Load<uint16_t>(feature.data - 2) ^ (feature_size << 8 | 0x12));
    if (differences != 0 || at + 2 + size > end || key->feature.stamp == stamp) break;
    if (!Store(*key, feature, row)) break;
    key->feature.stamp = stamp;
    key->feature.value.data = nullptr;
    ++stored;
    last = key;
    at += 2 + size;
  }
  last_ = last;
  stored_ += stored;
  return at;
}

[[gnu::noinline]] const uint8_t* EntryFinder::ScanShortEntries(const uint8_t* at,
                                                               const uint8_t* end, uint64_t row) {
  const KeyTable::Hasher hasher = hasher_;
  Key* const keys = keys_.data();
  const uint64_t stamp = stamp_;
  int64_t stored = stored_;
  Key* last = last_;
  for (const uint8_t* next; at != end; at = next) {
    if ((Load<uint32_t>(at) & 0x00ff80ff) != 0x000a000a) break;  // Not 0a <under 128> 0a.
    const size_t size = at[1], key_size = at[3], feature_size = size - key_size - 4;
    next = at + 2 + size;
    if (next > end || key_size > Fingerprint::kLongestShort) break;
    const Bytes feature{at + 6 + key_size, feature_size};
    // As above, a `feature_size` that has wrapped round fails this test.
    if (Load<uint16_t>(feature.data - 2) != (feature_size << 8 | DelimitedTag(2))) break;

    const Fingerprint fingerprint = Fingerprint::OfShort({at + 4, key_size});
    const uint32_t* slot = hasher.FirstSlot(fingerprint);
    while (*slot != KeyTable::kAbsent &&
           (keys[*slot].fingerprint != fingerprint || keys[*slot].size != key_size)) {
      ++slot;
    }
    if (*slot == KeyTable::kAbsent) {
      if (schema_.closed) break;
      continue;
    }
    Key& key = keys[*slot];
    if (Store(key, feature, row)) {
      stored += key.feature.stamp != stamp;
      key.feature.value.data = nullptr;
    } else {
      stored = kNotAllStored;
      key.feature.value = feature;
    }
    key.feature.stamp = stamp;
    // Learn the order. If it was already known, the faster loop can take over again.
    if (std::exchange(last->next, &key) == &key && stored > 0) {
      last_ = &key;
      stored_ = stored;
      return next;
    }
    last = &key;
  }
  last_ = last;
  stored_ = stored;
  return at;
}

const uint8_t* EntryFinder::ScanAnyField(const uint8_t* at, const uint8_t* end) {
  Bytes bytes;
  if (!TakeDelimited(at, end, DelimitedTag(1), bytes)) {
    const Field field = ReadField(at, end);
    if (!field.IsDelimited(1)) return at;
    bytes = field.bytes;
  }
  const Entry entry = ParseEntry(bytes, scratch_);
  if (const uint32_t number = schema_.keys.Find(entry.key); number != KeyTable::kAbsent) {
    keys_[number].feature = {stamp_, entry.value};
    stored_ = kNotAllStored;
  } else if (schema_.closed) {
    throw Mismatch(MismatchCause::kUnknownKey);
  }
  return at;
}

void EntryFinder::ScanFeatureLists(Bytes map) {
  bool unknown = false;
  try {
    ForEachDelimited(map, 1, [&](Bytes bytes) {
      const Entry entry = ParseEntry(bytes, scratch_);
      const uint32_t number = schema_.keys.Find(entry.key);
      unknown |= number == KeyTable::kAbsent;
      if (number == KeyTable::kAbsent) return;
      keys_[number].feature_list = {stamp_, entry.value};
      stored_ = kNotAllStored;
    });
  } catch (const Mismatch&) {
    // To a plain Example this field is unknown, and may hold anything.
    if (schema_.reads_feature_lists) throw;
    return;
  }
  if (unknown && schema_.closed) throw Mismatch(MismatchCause::kUnknownKey);
}

}  // namespace fastrec
