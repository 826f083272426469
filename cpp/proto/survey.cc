#include "proto/survey.h"

#include <algorithm>
#include <cmath>

#include "proto/file_format.h"
#include "proto/recognise.h"
#include "proto/tensor_proto.h"

namespace fastrec {
namespace {

constexpr size_t kSampleBytes = 256;

bool IsTensor(Bytes value) {
  if (value.size < 4 || value.data[0] != 0x08 || value.data[2] != DelimitedTag(2)) return false;
  try {
    TensorProto{value};
    return true;
  } catch (const Mismatch&) {
    return false;
  }
}

std::string_view FormatName(Bytes value) {
  if (const FileFormat format = FileFormatOf(value); !format.name.empty()) return format.name;
  if (IsTensor(value)) return "TensorProto";
  auto is_control = [](unsigned char c) { return c < '\t' || (c > '\r' && c < ' '); };
  return std::ranges::any_of(value.text().substr(0, kSampleBytes), is_control) ? "binary" : "text";
}

}  // namespace

Contents ParseContents(Bytes record, Scratch& scratch) {
  if (!IsExample(record)) ThrowMalformed();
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
      const auto value = Load<float>(list.values.data + at);
      tally.floats.Add(value);
      tally.nans += std::isnan(value);
      tally.infinities += std::isinf(value);
    }
  } else if (list.kind == Kind::kInt64) {
    DecodeIntegers(list, integers_);
    for (const int64_t value : integers_) tally.integers.Add(value);
  } else {
    ForEachString(list, [&](Bytes string) {
      tally.sizes.Add(static_cast<int64_t>(string.size));
      if (string.size == 0) return;
      Sample& sample = tally.formats[FormatName(string)];
      if (sample.values++ == 0) sample.start = string.text().substr(0, kSampleBytes);
    });
  }
}

}  // namespace fastrec
