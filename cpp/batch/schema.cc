#include "batch/schema.h"

#include <algorithm>
#include <map>
#include <stdexcept>

namespace fastrec {
namespace {

// More than this many are decoded faster by the vector kernels.
constexpr uint64_t kMostShortcutValues = 8;

// A piece takes from a tenth of a millisecond to a few, which makes sharing it out cheap beside it.
uint64_t PieceRowsOfImages(const Column& column, uint64_t cell_bytes) {
  if (column.sequence) return 1;
  return std::clamp<uint64_t>((512 << 10) / cell_bytes, 1, 16);
}

// The memory of the elements that `value` stands for.
std::string AsElements(Type type, const std::string& value) {
  if (type != Type::kBytes) return value;
  const Bytes element = Bytes::Of(value);
  return {reinterpret_cast<const char*>(&element), sizeof element};
}

}  // namespace

Schema::Schema(std::vector<Column> all, bool is_closed, uint64_t cell_limit,
               std::vector<size_t> of_one_length, uint64_t length_limit)
    : columns(std::move(all)),
      closed(is_closed),
      largest_cell(cell_limit),
      measured(std::move(of_one_length)),
      longest(length_limit) {
  std::vector<std::string> names;
  std::map<std::string, uint32_t> numbers;
  auto use_key = [&](const std::string& name, Shortcut shortcut) {
    const auto [known, added] = numbers.emplace(name, static_cast<uint32_t>(names.size()));
    if (added) {
      names.push_back(name);
      shortcuts.push_back(shortcut);
    } else {
      shortcuts[known->second] = {};
    }
    return known->second;
  };

  for (uint32_t number = 0; number < columns.size(); ++number) {
    const Column& column = columns[number];
    Derived& facts = derived.emplace_back();
    facts.kind = column.kind();
    facts.width = SizeOf(column.type);
    facts.elements = ElementsOf(column.shape);
    for (const std::string& value : column.default_value) {
      facts.default_cell += AsElements(column.type, value);
    }
    facts.pad_element = AsElements(column.type, column.pad);
    facts.pad_element.resize(facts.width);
    if (!column.default_value.empty() &&
        facts.default_cell.size() != Times(facts.elements, facts.width)) {
      throw std::invalid_argument("a default must fill its cell");
    }
    if (column.encoding == Encoding::kGeometry) geometries.push_back(number);
    if (column.encoding == Encoding::kNumber || column.encoding == Encoding::kSource) {
      labels.push_back(number);
    }
    if (column.encoding == Encoding::kImage) {
      piece_rows =
          std::min(piece_rows, PieceRowsOfImages(column, Times(facts.elements, facts.width)));
    }
    if (!column.reads_feature()) continue;

    const bool direct = column.encoding == Encoding::kList && column.dense() &&
                        facts.elements - 1 < kMostShortcutValues &&
                        (column.type == Type::kFloat32 || column.type == Type::kInt64);
    facts.key = use_key(column.key, {direct ? facts.kind : Kind::kNone, number});
    for (const NamedDimension& named : column.named) {
      facts.named_keys.push_back(use_key(named.key, {}));
    }
    if (!column.dense()) growing.push_back(number);
    reads_feature_lists |= column.reads_feature_list();
    records_set_shapes |= column.records_set_shape();
  }
  for (const size_t column : geometries) derived[columns[column].length_of].has_geometry = true;
  std::vector<unsigned> sections(names.size());
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i].reads_feature())
      sections[derived[i].key] |= columns[i].reads_feature_list() ? kFeatureLists : kFeatures;
  }
  for (Derived& facts : derived) {
    facts.in_both_sections =
        facts.key != KeyTable::kAbsent && sections[facts.key] == (kFeatures | kFeatureLists);
  }
  keys = KeyTable(names);
}

}  // namespace fastrec
