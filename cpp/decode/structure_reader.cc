#include "decode/structure_reader.h"

#include <algorithm>
#include <numeric>

namespace fastrec {
namespace {

[[noreturn]] void ThrowAbout(const std::string& key, MismatchCause cause, int64_t found,
                             Shape shape) {
  Mismatch mismatch(cause, found, std::move(shape));
  mismatch.detail = key;
  throw mismatch;
}

// The differences between rising limits, which must go from `from` to `items`.
bool AppendDifferences(int64_t from, std::span<const int64_t> limits, int64_t items,
                       std::vector<int64_t>& out) {
  if (from != 0) return false;
  for (const int64_t limit : limits) {
    if (limit < from) return false;
    out.push_back(limit - std::exchange(from, limit));
  }
  return from == items;
}

}  // namespace

List StructureReader::FeatureAt(uint32_t key) {
  const auto* hit = key == KeyTable::kAbsent ? nullptr : finder_.Feature(key);
  return hit ? ParseFeature(hit->value, scratch_) : List{};
}

// Returns false if the list holds values of another kind.
bool StructureReader::LoadIntegers(const List& list) {
  integers_.clear();
  if (list.values.size == 0) return true;
  if (list.kind == Kind::kInt64) DecodeIntegers(list, integers_);
  return list.kind == Kind::kInt64;
}

// Partitions

void StructureReader::BeginTimesteps(size_t column, uint64_t timesteps) {
  const std::vector<uint32_t>& keys = schema_.derived[column].cell_partition_keys;
  timesteps_.resize(keys.size());
  for (size_t level = 0; level < keys.size(); ++level) {
    std::vector<Bytes>& features = timesteps_[level];
    features.clear();
    const auto* hit = keys[level] == KeyTable::kAbsent ? nullptr : finder_.FeatureList(keys[level]);
    if (hit) ForEachDelimited(hit->value, 1, [&](Bytes feature) { features.push_back(feature); });
    if (hit && features.size() != timesteps) {
      ThrowAbout(schema_.columns[column].cell.partitions[level].key, MismatchCause::kPartitionSteps,
                 std::ssize(features), {static_cast<int64_t>(timesteps)});
    }
  }
}

void StructureReader::PartitionCell(size_t column, uint64_t timestep, Piece::Cells& cells) {
  const Column& spec = schema_.columns[column];
  auto list_at = [&](size_t level) {
    if (!spec.reads_feature_list()) {
      return FeatureAt(schema_.derived[column].cell_partition_keys[level]);
    }
    const std::vector<Bytes>& features = timesteps_[level];
    return features.empty() ? List{} : ParseFeature(features[timestep], scratch_);
  };
  Cut(spec.cell.partitions, cells.shapes.end()[-std::ssize(spec.shape)], list_at, cells.of_cells);
}

void StructureReader::PartitionTimesteps(size_t column, Piece::Cells& cells) {
  auto list_at = [&](size_t level) {
    return FeatureAt(schema_.derived[column].timestep_partition_keys[level]);
  };
  Cut(schema_.columns[column].timesteps.partitions, cells.timesteps.back(), list_at,
      cells.of_timesteps);
}

// The rows of each partition are the items of the one before it.
template <class ListAt>
void StructureReader::Cut(const std::vector<RowPartition>& partitions, int64_t items,
                          ListAt list_at, std::vector<int64_t>& out) {
  for (size_t level = partitions.size(); level-- > 0;) {
    const size_t head = out.size();
    out.push_back(0);
    if (!LoadIntegers(list_at(level)) || !AppendLengths(partitions[level], items, out)) {
      ThrowAbout(partitions[level].key, MismatchCause::kBadPartition,
                 static_cast<int64_t>(partitions[level].kind), {items, partitions[level].size});
    }
    items = out[head] = static_cast<int64_t>(out.size() - head - 1);
  }
}

// Returns whether the loaded integers cut exactly so many items into rows.
bool StructureReader::AppendLengths(const RowPartition& partition, int64_t items,
                                    std::vector<int64_t>& out) const {
  using enum RowPartition::Kind;
  const std::span<const int64_t> given = integers_;
  const int64_t size = partition.size;
  if (!partition.has_key()) {
    if (items % size != 0) return false;
    const bool uniform = partition.kind == kUniformRowLength;
    out.insert(out.end(), static_cast<size_t>(uniform ? items / size : size),
               uniform ? size : items / size);
    return true;
  }
  if (given.empty()) return items == 0;
  switch (partition.kind) {
    case kRowLengths:
      for (const int64_t length : given) {
        if (length < 0 || length > items) return false;
        items -= length;
      }
      out.insert(out.end(), given.begin(), given.end());
      return items == 0;
    case kRowSplits:
      return AppendDifferences(given[0], given.subspan(1), items, out);
    case kRowLimits:
      return AppendDifferences(0, given, items, out);
    case kRowStarts:
      if (given.back() < 0 || given.back() > items) return false;
      if (!AppendDifferences(given[0], given.subspan(1), given.back(), out)) return false;
      out.push_back(items - given.back());
      return true;
    default:
      if (std::ssize(given) != items || given[0] < 0 || !std::ranges::is_sorted(given))
        return false;
      // One id can claim any number of empty rows.
      if (given.back() >= kMostRowIds) return false;
      const size_t first = out.size();
      out.resize(first + static_cast<size_t>(given.back()) + 1);
      for (const int64_t row : given) ++out[first + static_cast<size_t>(row)];
      return true;
  }
}

// Sparse indices

void StructureReader::IndexCell(size_t column, Piece::Cells& cells) {
  const SparseIndex& sparse = *schema_.columns[column].sparse;
  const Schema::Derived& facts = schema_.derived[column];
  const size_t rank = sparse.keys.size(), first = cells.of_cells.size();
  const auto count = static_cast<size_t>(cells.shapes.back());
  cells.of_cells.resize(first + count * rank);
  const auto indices = std::span(cells.of_cells).subspan(first);
  for (size_t axis = 0; axis < rank; ++axis) {
    const bool integers = LoadIntegers(FeatureAt(facts.index_keys[axis]));
    if (!integers || integers_.size() != count) {
      ThrowAbout(sparse.keys[axis], MismatchCause::kIndexCount,
                 integers ? std::ssize(integers_) : -1, {cells.shapes.back()});
    }
    for (size_t i = 0; i < count; ++i) {
      const int64_t index = indices[i * rank + axis] = integers_[i];
      if (index < 0 || index >= sparse.size[axis]) {
        ThrowAbout(sparse.keys[axis], MismatchCause::kIndexOutOfRange, index, {sparse.size[axis]});
      }
    }
  }
  if (!sparse.already_sorted && count > 1) {
    Sort(indices, rank, cells.values.end() - count * facts.width, facts.width);
  }
}

// Values with equal indices keep their order.
void StructureReader::Sort(std::span<int64_t> indices, size_t rank, uint8_t* values, size_t width) {
  auto before = [&](size_t a, size_t b) {
    return std::ranges::lexicographical_compare(indices.subspan(a * rank, rank),
                                                indices.subspan(b * rank, rank));
  };
  order_.resize(indices.size() / rank);
  std::iota(order_.begin(), order_.end(), size_t{0});
  if (std::ranges::is_sorted(order_, before)) return;
  std::ranges::stable_sort(order_, before);
  integers_.assign(indices.begin(), indices.end());
  unsorted_.assign(values, values + order_.size() * width);
  for (size_t to = 0; to < order_.size(); ++to) {
    std::copy_n(&integers_[order_[to] * rank], rank, &indices[to * rank]);
    Copy(values + to * width, {&unsorted_[order_[to] * width], width});
  }
}

}  // namespace fastrec
