#include "example/decoder.h"

#include "simd/varint.h"

namespace fastrec {
namespace {

// A Feature with one value is four bytes and that value: the kind's tag, the list's size, the tag
// of the values, and their size. These store the value, or return false for any other Feature.

[[gnu::always_inline]] inline bool StoreOneFloat(Bytes feature, uint8_t* out) {
  if (feature.size != 8 || Load<uint32_t>(feature.data) != 0x040a0612) return false;
  std::memcpy(out, feature.data + 4, 4);
  return true;
}

[[gnu::always_inline]] inline bool StoreOneInteger(Bytes feature, uint8_t* out) {
  const size_t size = feature.size - 4;
  if (size - 1 >= kLongestVarint) return false;
  uint64_t value;
  if (Load<uint32_t>(feature.data) != 0x000a021a + size * 0x01000100 ||
      DecodeVarint(feature.data + 4, value) != size) {
    return false;
  }
  Store(out, value);
  return true;
}

}  // namespace

Decoder::Decoder(const Schema& schema, Skips skips, Pool& pool)
    : schema_(schema),
      skips_(skips),
      pool_(pool),
      scratch_{pool},
      cells_(schema, pool),
      keys_(schema.shortcuts.size()),
      dense_(schema.columns.size()),
      committed_(schema.columns.size()) {}

Piece Decoder::Decode(std::span<const Record> records, const BatchBuilder& batch,
                      uint64_t first_row) {
  Piece piece;
  piece.first_row = first_row;
  cells_.KeepStringsIn(piece.strings);
  piece_stamp_ = stamp_;
  rows_done_ = 0;
  for (size_t column = 0; column < dense_.size(); ++column) dense_[column] = batch.dense(column);
  for (size_t key = 0; key < keys_.size(); ++key) {
    keys_[key].shortcut = schema_.shortcuts[key].kind;
    keys_[key].rows = dense_[schema_.shortcuts[key].column];
  }
  const bool grows = !schema_.growing.empty();
  if (grows) piece.columns.resize(dense_.size());
  for (const size_t column : schema_.growing) {
    // About as much as the last piece needed, to spare the copies of growing.
    const size_t expected = std::exchange(committed_[column], {}).values;
    piece.columns[column].values.Reserve(pool_, std::min<size_t>(expected, 1 << 20));
  }

  for (const Record& record : records) {
    const uint64_t row = first_row + rows_done_;
    if (record.damaged) [[unlikely]] {
      const Damaged damaged{record.location(), record.damage()};
      if (!skips_.damage) throw damaged;
      piece.losses.damage.push_back(damaged);
      piece.losses.bytes += damaged.damage.lost_bytes;
      piece.skipped_rows.push_back(row);
    } else {
      try {
        DecodeRecord(record, row, piece);
        if (grows) Commit(record, piece);
        piece.bytes += kFramingBytes + record.size;
      } catch (Mismatch& mismatch) {
        Skip(record, row, mismatch, piece);
      }
    }
    ++rows_done_;
  }
  return piece;
}

bool Decoder::Saw(size_t column) const {
  const uint32_t number = schema_.derived[column].key;
  if (number == KeyTable::kAbsent) return true;
  return std::max(keys_[number].feature.stamp, keys_[number].feature_list.stamp) > piece_stamp_;
}

[[gnu::always_inline]] inline void Decoder::DecodeRecord(const Record& record, uint64_t row,
                                                         Piece& piece) {
  if (!keys_.empty() || schema_.closed) {
    ++stamp_;
    scratch_.Clear();
    bool all_stored = false;
    ForEachSection(record.payload(), [&](Section section, Bytes map) {
      if (section == kFeatures) {
        all_stored = FindFeatures(map, row);
      } else {
        FindFeatureLists(map);
      }
    });
    if (all_stored) return;
  }
  size_t column = 0;
  try {
    for (; column < dense_.size(); ++column) ReadColumn(column, record, row, piece);
  } catch (Mismatch& mismatch) {
    mismatch.column = static_cast<int64_t>(column);
    throw;
  }
}

// Returns whether shortcuts have stored every column, and nothing is left to do.
bool Decoder::FindFeatures(Bytes map, uint64_t row) {
  // Locals, because the stores below could alias any member.
  const KeyTable::View table = schema_.keys.view();
  Key* const keys = keys_.data();
  const uint64_t stamp = stamp_;
  size_t stored = 0;
  bool deferred = false;
  ForEachEntry(map, scratch_, [&](Bytes name, Bytes feature) __attribute__((always_inline)) {
    const uint32_t number = table.Find(name);
    if (number == KeyTable::kAbsent) {
      if (schema_.closed) throw Mismatch(Problem::kUnknownKey);
      return;
    }
    Key& key = keys[number];
    if (key.shortcut == Kind::kInt64   ? StoreOneInteger(feature, key.rows + 8 * row)
        : key.shortcut == Kind::kFloat ? StoreOneFloat(feature, key.rows + 4 * row)
                                       : false) {
      stored += key.feature.stamp != stamp;
      key.feature.value.data = nullptr;
    } else {
      deferred = true;
      key.feature.value = feature;
    }
    key.feature.stamp = stamp;
  });
  return !deferred && stored == dense_.size();
}

void Decoder::FindFeatureLists(Bytes map) {
  const KeyTable::View table = schema_.keys.view();
  bool unknown = false;
  try {
    ForEachEntry(map, scratch_, [&](Bytes name, Bytes steps) {
      const uint32_t number = table.Find(name);
      unknown |= number == KeyTable::kAbsent;
      if (number != KeyTable::kAbsent) keys_[number].feature_list = {stamp_, steps};
    });
  } catch (const Mismatch&) {
    // To a plain Example this field is unknown, and may hold anything.
    if (schema_.reads_feature_lists) throw;
    return;
  }
  if (unknown && schema_.closed) throw Mismatch(Problem::kUnknownKey);
}

[[gnu::always_inline]] inline void Decoder::ReadColumn(size_t column, const Record& record,
                                                       uint64_t row, Piece& piece) {
  const Column& spec = schema_.columns[column];
  const Schema::Derived& facts = schema_.derived[column];
  if (facts.key == KeyTable::kAbsent) {
    if (spec.encoding == Encoding::kPayload) {
      Store(dense_[column] + sizeof(Bytes) * row, piece.strings.Keep(pool_, record.payload()));
    } else if (spec.encoding == Encoding::kOffset) {
      Store(dense_[column] + 8 * row, record.offset);
    }
    return;
  }
  if (spec.sequence) return ReadSteps(column, piece.columns[column]);

  const Key& key = keys_[facts.key];
  List list;
  if (Has(key.feature)) {
    if (!key.feature.value.data) return;
    list = ParseFeature(key.feature.value, scratch_);
  } else if (Has(key.feature_list)) {
    throw Mismatch(Problem::kWrongSection);
  }
  if (dense_[column]) {
    cells_.ReadFixed(column, list, dense_[column] + facts.elements * facts.width * row);
  } else {
    ReadVaryingCell(column, list, piece.columns[column]);
  }
}

void Decoder::ReadSteps(size_t column, Piece::Cells& cells) {
  const Column& spec = schema_.columns[column];
  const Schema::Derived& facts = schema_.derived[column];
  const Key& key = keys_[facts.key];
  const uint64_t cell_bytes = Times(facts.elements, facts.width);
  uint64_t steps = 0;
  if (Has(key.feature_list)) {
    const uint64_t most = spec.steps.max_length.value_or(kUnbounded);
    const bool cells_vary = spec.cells_vary();
    try {
      ForEachDelimited(key.feature_list.value, 1, [&](Bytes feature) {
        if (steps < most) {
          const List list = ParseFeature(feature, scratch_);
          if (cells_vary) {
            ReadVaryingCell(column, list, cells);
          } else {
            cells_.ReadFixed(column, list, cells.values.Extend(pool_, cell_bytes));
          }
        }
        ++steps;
      });
    } catch (Mismatch& mismatch) {
      mismatch.step = static_cast<int64_t>(steps);
      throw;
    }
  } else if (Has(key.feature)) {
    if (!spec.or_feature) throw Mismatch(Problem::kWrongSection);
    steps = cells_.ReadMany(column, ParseFeature(key.feature.value, scratch_), cells.values);
  } else if (spec.required) {
    throw Mismatch(Problem::kMissing);
  }
  cells.steps.push_back(static_cast<int64_t>(spec.steps.Admit(steps)));
}

void Decoder::ReadVaryingCell(size_t column, const List& list, Piece::Cells& cells) {
  const Column& spec = schema_.columns[column];
  shape_ = spec.shape;
  for (size_t i = 0; i < spec.named.size(); ++i) {
    const Hit& hit = keys_[schema_.derived[column].named_keys[i]].feature;
    const List sizes = Has(hit) ? ParseFeature(hit.value, scratch_) : List{};
    const Bytes packed = sizes.values;
    int64_t& size = shape_[spec.named[i].axis];
    const bool sound = sizes.kind == Kind::kInt64 &&
                       DecodeVarintsSingly(packed.data, packed.end(), &size, 0, 1) == 1 && size >= 0;
    if (list.values.size == 0) {
      size = 0;  // A missing cell needs no dimensions.
    } else if (!sound) {
      throw Mismatch(Problem::kBadDimension, static_cast<int64_t>(spec.named[i].axis));
    }
  }
  cells_.ReadVarying(column, list, shape_, cells);
}

void Decoder::Commit(const Record& record, Piece& piece) {
  for (const size_t column : schema_.growing) {
    const Piece::Cells& cells = piece.columns[column];
    committed_[column] = {cells.values.size(), cells.shapes.size(), cells.steps.size()};
  }
  if (schema_.has_named_dimensions) piece.locations.push_back(record.location());
}

// Takes back what the record has added, or lets the mismatch fly on.
void Decoder::Skip(const Record& record, uint64_t row, Mismatch& mismatch, Piece& piece) {
  mismatch.where = record.location();
  if (piece.losses.mismatches.empty()) mismatch.payload = record.payload().text();
  if (!skips_.mismatch) throw mismatch;
  for (const size_t column : schema_.growing) {
    Piece::Cells& cells = piece.columns[column];
    cells.values.Truncate(committed_[column].values);
    cells.shapes.resize(committed_[column].shapes);
    cells.steps.resize(committed_[column].steps);
  }
  piece.losses.mismatches.push_back(std::move(mismatch));
  piece.losses.bytes += kFramingBytes + record.size;
  piece.skipped_rows.push_back(row);
}

}  // namespace fastrec
