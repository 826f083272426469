#include "proto/survey.h"

#include <algorithm>

#include "proto/mismatch.h"

namespace fastrec {
namespace {

constexpr size_t kSampleBytes = 256;

// Another kind of message may happen to parse as an Example, but its "keys" are then binary.
bool IsText(std::string_view key) {
  return std::ranges::none_of(key, [](unsigned char c) { return c < 0x20 || c == 0x7f; });
}

}  // namespace

Contents ParseContents(Bytes record, Scratch& scratch) {
  Contents contents;
  std::vector<int64_t> integers;
  auto parse = [&](Bytes feature) {
    const List list = ParseFeature(feature, scratch);
    if (list.kind == Kind::kInt64) DecodeIntegers(list, integers);
    return list;
  };
  ForEachSection(record, [&](Section section, Bytes map) {
    ForEachDelimited(map, 1, [&](Bytes entry) {
      const auto [key, value] = ParseEntry(entry, scratch);
      std::vector<List>& lists = contents[{section, key.text()}];
      lists.clear();
      if (section == kFeatures) return lists.push_back(parse(value));
      ForEachDelimited(value, 1, [&](Bytes feature) { lists.push_back(parse(feature)); });
    });
  });
  return contents;
}

bool Survey::Add(Bytes record, Scratch& scratch) {
  Contents contents;
  try {
    contents = ParseContents(record, scratch);
  } catch (const Mismatch&) {
    return false;
  }
  if (!std::ranges::all_of(contents, IsText, [](auto& entry) { return entry.first.second; })) {
    return false;
  }
  for (const auto& [name, lists] : contents) {
    Tallies::key_type key{name.first, name.second};
    if (tallies_.size() >= kMostKeys && !tallies_.contains(key)) continue;
    Tally& tally = tallies_[std::move(key)];
    tally.records += name.first == kFeatures ? lists[0].values.size != 0 : !lists.empty();
    tally.timesteps.Add(std::ssize(lists));
    for (const List& list : lists) Count(list, tally);
  }
  return true;
}

void Survey::Count(const List& list, Tally& tally) {
  if (list.kind != Kind::kNone) tally.declared = list.kind;
  tally.counts.Add(static_cast<int64_t>(CountValues(list)));
  if (list.values.size == 0) return;
  ++tally.lists[static_cast<size_t>(list.kind)];
  if (list.kind == Kind::kFloat) {
    for (size_t at = 0; at < list.values.size; at += 4) {
      tally.floats.Add(Load<float>(list.values.data + at));
    }
  } else if (list.kind == Kind::kInt64) {
    DecodeIntegers(list, integers_);
    for (const int64_t value : integers_) tally.integers.Add(value);
  } else {
    ForEachString(list, [&](Bytes string) {
      tally.sizes.Add(static_cast<int64_t>(string.size));
      if (tally.sample.empty()) tally.sample = string.text().substr(0, kSampleBytes);
    });
  }
}

}  // namespace fastrec
