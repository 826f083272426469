#include "decode/columnwise.h"

#include <algorithm>

#include "decode/canonical.h"

namespace fastrec {
namespace {

constexpr uint64_t kLongestPause = 4096;
constexpr size_t kMostEntries = 16384;  // What is learnt of one can be 34 times its size.

// Whether the record is sound, and nothing but a map of features.
[[gnu::always_inline]] inline bool IsOneMap(const Record& record, Bytes& map) {
  const uint8_t *at = record.data, *const end = at + record.size;
  return !record.damaged && TakeDelimited(at, end, DelimitedTag(kFeatures), map) && at == end;
}

// Whether every column has a key, and every key a shortcut.
bool SuitsColumnwise(const Schema& schema) {
  return schema.parts != 0 && schema.parts == std::ssize(schema.shortcuts) &&
         std::ranges::count(schema.shortcuts, Kind::kNone, &Schema::Shortcut::kind) == 0;
}

template <class T, class Value>
void StoreEach(size_t count, uint8_t* out, size_t stride, const Value* values) {
  for (size_t i = 0; i < count; ++i) Store(out + stride * i, static_cast<T>(values[i]));
}

}  // namespace

ColumnwiseReader::ColumnwiseReader(const Schema& schema, Pool& pool)
    : schema_(schema), pool_(pool), pause_(SuitsColumnwise(schema) ? 0 : kUnbounded) {}

size_t ColumnwiseReader::ReadGroups(std::span<const Record> records, uint64_t row) {
  const size_t most = records.size() / EntryGroup::kMultiple * EntryGroup::kMultiple;
  for (size_t done = 0; done < most; done += EntryGroup::kMost) {
    const auto group = records.subspan(done, std::min(EntryGroup::kMost, most - done));
    if ((order_.empty() && !LearnOrder(group[0])) || !ReadGroup(group, row + done)) {
      order_.clear();
      pause_ = std::exchange(next_pause_, std::min(2 * next_pause_, kLongestPause));
      return done;
    }
    next_pause_ = std::max(next_pause_ / 2, uint64_t{EntryGroup::kMost});
  }
  return most;
}

bool ColumnwiseReader::ReadGroup(std::span<const Record> records, uint64_t row) {
  group_.count = records.size();
  for (size_t i = 0; i < records.size(); ++i) {
    Bytes map;
    if (!IsOneMap(records[i], map)) return false;
    group_.at[i] = reinterpret_cast<uintptr_t>(map.data);
    group_.end[i] = reinterpret_cast<uintptr_t>(map.end());
  }
  for (const auto& [pattern, shortcut] : order_) {
    if (!kernels_.step_over_entries(pattern, group_)) return false;
    if (shortcut.kind != Kind::kNone && !StoreValues(shortcut, row)) return false;
  }
  return std::equal(group_.at, group_.at + group_.count, group_.end);
}

bool ColumnwiseReader::LearnOrder(const Record& record) {
  Bytes map, entry, key;
  if (!IsOneMap(record, map)) return false;
  std::vector<Entry> order;
  std::vector<bool> found(schema_.shortcuts.size());
  for (const uint8_t* at = map.data; at != map.end();) {
    if (order.size() == kMostEntries) return false;
    if (!TakeDelimited(at, map.end(), DelimitedTag(1), entry) || entry.size >= 128) return false;
    const uint8_t* in_entry = entry.data;
    if (!TakeDelimited(in_entry, entry.end(), DelimitedTag(1), key)) return false;
    const uint32_t number = schema_.keys.Find(key);
    const bool is_read = number != KeyTable::kAbsent;
    if (key.size > EntryPattern::kLongestKey || (schema_.closed && !is_read)) return false;
    if (is_read) {
      const Schema::Shortcut shortcut = schema_.shortcuts[number];
      order.push_back({{key, DelimitedTag(static_cast<unsigned>(shortcut.kind))}, shortcut});
      found[number] = true;
    } else {
      order.push_back({{key, 0}, {}});
    }
  }
  if (std::ranges::count(found, false) != 0) return false;
  order_ = std::move(order);
  return true;
}

// Stores the values of the entries that have just been stepped over.
bool ColumnwiseReader::StoreValues(Schema::Shortcut shortcut, uint64_t row) {
  const auto [kind, column, member] = shortcut;
  const Schema::Derived& facts = schema_.derived[column];
  const size_t stride = facts.row_bytes;
  uint8_t* const out = batch_->dense(column) + member * facts.width + row * stride;
  if (kind == Kind::kFloat) return StoreFloats(facts.member_elements, out, stride);
  if (kind == Kind::kInt64) return StoreIntegers(facts.member_elements, out, stride);
  if (const auto& ids = schema_.columns[column].ids) return StoreIds(*ids, out, stride);
  StoreStrings(out, stride);
  return true;
}

bool ColumnwiseReader::StoreFloats(size_t values, uint8_t* out, size_t stride) const {
  const size_t count = group_.count;
  uint64_t wrong = 0;
  for (size_t i = 0; i < count; ++i) wrong |= group_.value_bytes[i] ^ 4 * values;
  if (wrong != 0) return false;
  if (stride == 4) {  // A constant, so that the compiler uses vectors.
    StoreEach<uint32_t>(count, out, 4, group_.word);
  } else if (values == 1) {
    StoreEach<uint32_t>(count, out, stride, group_.word);
  } else {
    for (size_t i = 0; i < count; ++i) Copy(out + stride * i, ValuesOf(i));
  }
  return true;
}

bool ColumnwiseReader::StoreIntegers(size_t values, uint8_t* out, size_t stride) const {
  const size_t count = group_.count;
  int64_t integers[EntryGroup::kMost];
  uint8_t* const to = stride == 8 ? out : reinterpret_cast<uint8_t*>(integers);
  if (values == 1 && kernels_.decode_group_integers(group_, to)) {
    if (to != out) StoreEach<int64_t>(count, out, stride, integers);
    return true;
  }
  for (size_t i = 0; i < count; ++i) {  // Lists, and integers that are negative or huge.
    if (!StoreShortVarints(ValuesOf(i), values, out + stride * i)) return false;
  }
  return true;
}

void ColumnwiseReader::StoreStrings(uint8_t* out, size_t stride) const {
  for (size_t i = 0; i < group_.count; ++i) {
    const Bytes string = ValuesOf(i);
    const uint8_t* const kept = strings_->TryKeep(string);
    Store(out + stride * i, kept ? Bytes{kept, string.size} : strings_->Keep(pool_, string));
  }
}

bool ColumnwiseReader::StoreIds(const Ids& ids, uint8_t* out, size_t stride) const {
  static_assert(EntryGroup::kMost <= Ids::kAtOnce);
  Bytes strings[EntryGroup::kMost];
  int64_t found[EntryGroup::kMost];
  for (size_t i = 0; i < group_.count; ++i) strings[i] = ValuesOf(i);
  try {
    ids.Of({strings, group_.count}, found);
  } catch (const Mismatch&) {
    return false;  // The EntryFinder will say which record it is.
  }
  StoreEach<int64_t>(group_.count, out, stride, found);
  return true;
}

inline Bytes ColumnwiseReader::ValuesOf(size_t record) const {
  const size_t size = group_.value_bytes[record];
  return {reinterpret_cast<const uint8_t*>(group_.at[record] - size), size};
}

}  // namespace fastrec
