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

bool HasLargeValues(const Column& column, const Schema::Derived& facts) {
  const bool as_stored = column.encoding == Encoding::kRaw
                             ? !column.compressed && !column.big_endian
                             : column.encoding == Encoding::kList && column.type == Type::kFloat32;
  return as_stored && column.dense() && !column.sequence && column.stacked.empty() &&
         Times(facts.elements, facts.width) >= Schema::kLargeValue;
}

// Like those in a Buffer, the strings that a batch takes from its schema can be read past their
// end.
std::vector<Column> WithSlack(std::vector<Column> columns) {
  for (Column& column : columns) {
    for (std::string& value : column.default_value) value.reserve(value.size() + kSlack);
    for (auto& value : column.by_file) {
      if (value) value->reserve(value->size() + kSlack);
    }
    column.pad.reserve(column.pad.size() + kSlack);
  }
  return columns;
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
    : columns(WithSlack(std::move(all))),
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
      sections.push_back(0);
      large_values.emplace_back();
    } else {
      shortcuts[known->second] = {};
      large_values[known->second].reset();
    }
    return known->second;
  };
  auto keys_of = [&](const std::vector<RowPartition>& partitions) {
    std::vector<uint32_t> used;
    for (const RowPartition& partition : partitions) {
      used.push_back(partition.has_key() ? use_key(partition.key, {}) : KeyTable::kAbsent);
    }
    return used;
  };

  for (uint32_t number = 0; number < columns.size(); ++number) {
    const Column& column = columns[number];
    Derived& facts = derived.emplace_back();
    order.push_back(number);
    facts.kind = column.kind();
    facts.read_as = column.reinterpret ? Type::kInt64 : column.type;
    facts.width = SizeOf(column.type);
    facts.elements = ElementsOf(column.shape);
    facts.row_bytes = Times(Times(facts.elements, facts.width), ElementsOf(column.window));
    const size_t members = std::max<size_t>(column.stacked.size(), 1);
    facts.member_elements = facts.elements / members;
    for (const std::string& value : column.default_value) {
      facts.default_cell += AsElements(column.type, value);
    }
    facts.pad_element = AsElements(column.type, column.pad);
    facts.pad_element.resize(facts.width);
    if (!column.default_value.empty() &&
        facts.default_cell.size() != Times(facts.member_elements, facts.width)) {
      throw std::invalid_argument("a default must fill its cell");
    }
    if (column.encoding == Encoding::kGeometry) geometries.push_back(number);
    if (column.encoding == Encoding::kNumber || column.encoding == Encoding::kSource ||
        column.encoding == Encoding::kPartition) {
      labels.push_back(number);
    } else {
      parts += static_cast<int64_t>(members);
    }
    if (column.encoding == Encoding::kImage) {
      piece_rows =
          std::min(piece_rows, PieceRowsOfImages(column, Times(facts.elements, facts.width)));
    }
    if (!column.reads_feature()) continue;

    // A member's values lie apart, so it has a shortcut only if there is one of them.
    const bool plain =
        !column.ids && (facts.read_as == Type::kFloat32 || facts.read_as == Type::kInt64);
    const uint64_t most = plain && members == 1 ? kMostShortcutValues : 1;
    const bool direct = column.encoding == Encoding::kList && column.dense() && !column.sequence &&
                        facts.member_elements - 1 < most && (plain || facts.kind == Kind::kBytes);
    if (direct && column.ids) of_single_ids.push_back(number);
    auto use_for_values = [&](const std::string& name, size_t member) {
      const uint32_t key =
          use_key(name, {direct ? facts.kind : Kind::kNone, number, static_cast<uint32_t>(member)});
      if (column.tells_presence()) return key;
      sections[key] |= column.reads_feature_list() ? kFeatureLists : kFeatures;
      return key;
    };
    for (const std::string& name : column.stacked) {
      facts.member_keys.push_back(use_for_values(name, facts.member_keys.size()));
    }
    const bool is_new = !numbers.contains(column.key);
    facts.key = column.stacked.empty() ? use_for_values(column.key, 0) : facts.member_keys[0];
    if (is_new && HasLargeValues(column, facts)) large_values[facts.key] = number;
    facts.cell_partition_keys = keys_of(column.cell.partitions);
    facts.timestep_partition_keys = keys_of(column.timesteps.partitions);
    if (column.sparse) {
      for (const std::string& name : column.sparse->keys)
        facts.index_keys.push_back(use_key(name, {}));
    }
    for (const NamedDimension& named : column.named) {
      facts.named_keys.push_back(use_key(named.key, {}));
    }
    if (!column.dense()) growing.push_back(number);
    reads_feature_lists |= column.reads_feature_list();
    records_set_shapes |= column.records_set_shape();
  }
  for (const size_t column : geometries) derived[columns[column].length_of].has_geometry = true;
  std::stable_partition(order.begin(), order.end(),
                        [&](size_t at) { return columns[at].mask_of.empty(); });
  has_large_values =
      std::ranges::any_of(large_values, [](auto column) { return column.has_value(); }) &&
      std::ranges::count(columns, Encoding::kPayload, &Column::encoding) == 0;
  keys = KeyTable(names);
}

}  // namespace fastrec
