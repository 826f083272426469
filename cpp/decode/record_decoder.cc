#include "decode/record_decoder.h"

#include <algorithm>
#include <functional>

#include "decode/canonical_timesteps.h"
#include "proto/recognise.h"
#include "proto/value_map.h"
#include "simd/kernels.h"
#include "simd/varint.h"

namespace fastrec {

RecordDecoder::RecordDecoder(const Schema& schema, Pool& pool, CropKeys crop_keys)
    : schema_(schema),
      pool_(pool),
      scratch_{pool},
      cells_(schema, pool, std::move(crop_keys)),
      finder_(schema, scratch_),
      dense_(schema.columns.size()) {}

void RecordDecoder::BeginPiece(const BatchBuilder& batch, Piece& piece, bool may_borrow) {
  may_borrow_ = may_borrow;
  cells_.KeepStringsIn(piece.strings);
  finder_.BeginPiece(batch, piece.strings);
  for (size_t column = 0; column < dense_.size(); ++column) dense_[column] = batch.dense(column);
}

void RecordDecoder::Read(const Record& record, std::span<const LargeRecordReader::Hole> holes,
                         uint64_t row, Piece& piece) {
  finder_.Scan(record.payload(), row);
  for (const auto& [key, feature] : holes) finder_.NoteStored(key, feature);
  ReadColumns(record, row, piece);
}

void RecordDecoder::ReadColumns(const Record& record, uint64_t row, Piece& piece) {
  // A key of the schema proves an Example. Without one, any other message would take the defaults.
  if (finder_.FoundNone() && !IsExample(record.payload())) ThrowMalformed();
  cells_.BeginRecord();
  ImageCells* const images = cells_.images();
  if (images) images->BeginRecord(record.location());
  size_t column = 0;
  try {
    for (const size_t next : schema_.order) ReadColumn(column = next, record, row, piece);
  } catch (Mismatch& mismatch) {
    mismatch.column = static_cast<int64_t>(column);
    throw;
  } catch (const NoMemory& refused) {
    throw OutputTooLarge(column, {}, refused.bytes);
  }
  for (const size_t at : schema_.geometries) {
    Store(dense_[at] + sizeof(Geometry) * row, images->geometry(schema_.columns[at].length_of));
  }
}

[[gnu::always_inline]] inline void RecordDecoder::ReadColumn(size_t column, const Record& record,
                                                             uint64_t row, Piece& piece) {
  const Column& spec = schema_.columns[column];
  const Schema::Derived& facts = schema_.derived[column];
  if (facts.key == KeyTable::kAbsent) {
    if (spec.encoding == Encoding::kPayload) {
      Store(dense_[column] + sizeof(Bytes) * row, piece.strings.Keep(pool_, record.payload()));
    } else if (spec.encoding == Encoding::kOffset) {
      Store(dense_[column] + 8 * row, record.offset);
    } else if (spec.encoding == Encoding::kChecksum) {
      Store(dense_[column] + 4 * row, MaskedCrc(record.data, record.size));
    } else if (spec.encoding == Encoding::kValueMap) {
      const std::string map = MapValues(record.payload(), pool_);
      Store(dense_[column] + sizeof(Bytes) * row, piece.strings.Keep(pool_, Bytes::Of(map)));
    }
    return;
  }
  if (spec.sequence) {
    if (dense_[column]) return ReadWindow(column, dense_[column] + facts.row_bytes * row);
    Piece::Cells& cells = piece.columns[column];
    return spec.repeated ? ReadRepeated(column, cells)
                         : ReadTimesteps(column, record.payload(), cells);
  }
  uint8_t* const out = dense_[column] ? dense_[column] + facts.row_bytes * row : nullptr;
  if (spec.tells_presence()) return Store(out, IsPresent(facts.key, spec.encoding));
  if (!facts.member_keys.empty()) {
    return out ? stacks_.ReadFixed(column, out)
               : stacks_.ReadVarying(column, piece.columns[column]);
  }

  List list;
  if (const auto* hit = finder_.Feature(facts.key)) {
    if (!hit->value.data) return;  // It is in its row already.
    list = ParseFeature(hit->value, scratch_);
  } else if (finder_.FeatureList(facts.key) && !schema_.InBothSections(facts.key)) {
    throw Mismatch(MismatchCause::kWrongSection);
  }
  out ? cells_.ReadFixed(column, list, out)
      : ReadVaryingCell(column, list, 0, piece.columns[column]);
}

bool RecordDecoder::IsPresent(uint32_t key, Encoding sense) {
  if (sense == Encoding::kHasFeatureList) return finder_.FeatureList(key) != nullptr;
  const auto* feature = finder_.Feature(key);
  const List own = feature ? ParseFeature(feature->value, scratch_) : List{};
  if (sense == Encoding::kHasList) return own.kind != Kind::kNone;
  if (own.values.size != 0) return true;
  bool any = false;
  if (const auto* list = finder_.FeatureList(key)) {
    ForEachDelimited(list->value, 1, [&](Bytes) { any = true; });
  }
  return any;
}

void RecordDecoder::ReadTimesteps(size_t column, Bytes record, Piece::Cells& cells) {
  const Column& spec = schema_.columns[column];
  const Schema::Derived& facts = schema_.derived[column];
  uint64_t timesteps = 0;
  const auto* hit = finder_.FeatureList(facts.key);
  if (!spec.cell.partitions.empty()) {
    uint64_t count = 0;
    if (hit) ForEachDelimited(hit->value, 1, [&](Bytes) { ++count; });
    structure_.BeginTimesteps(column, count);
  }
  if (hit) {
    Bytes rest = hit->value;
    timesteps = ReadCanonicalTimesteps(column, record, rest, cells);
    const uint64_t most = spec.timesteps.max_length.value_or(kUnbounded);
    try {
      ForEachDelimited(rest, 1, [&](Bytes feature) {
        if (timesteps < most)
          ReadTimestep(column, ParseFeature(feature, scratch_), timesteps, cells);
        ++timesteps;
      });
    } catch (Mismatch& mismatch) {
      mismatch.timestep = static_cast<int64_t>(timesteps);
      throw;
    }
  } else if (const auto* feature = finder_.Feature(facts.key); feature && spec.or_feature) {
    timesteps = cells_.ReadMany(column, ParseFeature(feature->value, scratch_), cells.values);
  } else if (feature && !schema_.InBothSections(facts.key)) {
    throw Mismatch(MismatchCause::kWrongSection);
  } else if (spec.required) {
    throw Mismatch(MismatchCause::kMissing);
  }
  cells.timesteps.push_back(static_cast<int64_t>(spec.timesteps.KeptLength(timesteps)));
}

// A feature list that fills a dense row.
void RecordDecoder::ReadWindow(size_t column, uint8_t* out) {
  const Schema::Derived& facts = schema_.derived[column];
  const uint64_t wanted = ElementsOf(schema_.columns[column].window);
  uint64_t count = 0;
  if (const auto* hit = finder_.FeatureList(facts.key)) {
    ForEachDelimited(hit->value, 1, [&](Bytes feature) {
      uint8_t* const cell = out + std::min(count, wanted) * facts.elements * facts.width;
      if (count++ < wanted) cells_.ReadFixed(column, ParseFeature(feature, scratch_), cell);
    });
  }
  if (count != wanted) throw Mismatch(MismatchCause::kWrongSteps, static_cast<int64_t>(count));
}

// Reads each value of a BytesList as if it were a timestep's only one.
void RecordDecoder::ReadRepeated(size_t column, Piece::Cells& cells) {
  const Column& spec = schema_.columns[column];
  const Schema::Derived& facts = schema_.derived[column];
  const auto* hit = finder_.Feature(facts.key);
  if (!hit && finder_.FeatureList(facts.key) && !schema_.InBothSections(facts.key)) {
    throw Mismatch(MismatchCause::kWrongSection);
  }
  const List list = hit ? ParseFeature(hit->value, scratch_) : List{};
  if (list.values.size != 0 && list.kind != Kind::kBytes) {
    throw Mismatch(MismatchCause::kWrongKind, static_cast<int64_t>(list.kind));
  }
  const uint64_t kept = spec.timesteps.KeptLength(CountValues(list));
  uint64_t timestep = 0;
  const uint8_t* begin = list.values.data;
  try {
    ForEachString(list, [&](Bytes value) {
      const Bytes field{begin, static_cast<size_t>(value.end() - begin)};
      if (timestep < kept) ReadTimestep(column, {Kind::kBytes, field}, timestep, cells);
      begin = value.end();
      ++timestep;
    });
  } catch (Mismatch& mismatch) {
    mismatch.timestep = static_cast<int64_t>(timestep);
    throw;
  }
  cells.timesteps.push_back(static_cast<int64_t>(kept));
  if (!spec.timesteps.partitions.empty()) structure_.PartitionTimesteps(column, cells);
}

[[gnu::always_inline]] inline void RecordDecoder::ReadTimestep(size_t column, const List& list,
                                                               uint64_t timestep,
                                                               Piece::Cells& cells) {
  if (schema_.columns[column].cells_vary()) return ReadVaryingCell(column, list, timestep, cells);
  const Schema::Derived& facts = schema_.derived[column];
  cells_.ReadFixed(column, list, cells.values.Extend(pool_, Times(facts.elements, facts.width)));
}

// Takes timesteps of float32 or int64 off the front of a feature list for as long as they are
// canonical, and returns their number.
uint64_t RecordDecoder::ReadCanonicalTimesteps(size_t column, Bytes record, Bytes& timesteps,
                                               Piece::Cells& cells) {
  const Column& spec = schema_.columns[column];
  const uint64_t count = schema_.derived[column].elements;
  const bool floats = spec.type == Type::kFloat32;
  if (spec.encoding != Encoding::kList || spec.ids || spec.cells_vary() || count == 0) return 0;
  if (!floats && (spec.type != Type::kInt64 || count > 8)) return 0;

  GrowingBuffer& values = cells.values;
  const size_t cell_bytes = count * SizeOf(spec.type), before = values.size();
  const uint64_t longest = spec.timesteps.max_length.value_or(kUnbounded);
  if (floats) {
    const Strided taken = TakeFloatTimesteps(timesteps, count, longest);
    const size_t size = taken.count * cell_bytes;
    uint8_t* out = values.Extend(pool_, size);
    // Borrowing keeps the record's buffer, so they must be most of the record, and not in scratch.
    const bool in_record =
        std::less_equal()(record.data, taken.first) && std::less()(taken.first, record.end());
    if (may_borrow_ && spec.timesteps.padded && in_record && size >= record.size / 2) {
      cells.borrowed.push_back({cells.timesteps.size(), taken});
    } else {
      taken.CopyTo(out);
    }
    return taken.count;
  }

  // A timestep takes at least six bytes and its values, which bounds the room to make.
  const uint64_t most = std::min(timesteps.size / (6 + count), longest);
  uint8_t* out = values.Extend(pool_, most * cell_bytes);
  const size_t taken = TakeIntegerTimesteps(timesteps, count, most, out);
  values.Truncate(before + taken * cell_bytes);
  return taken;
}

void RecordDecoder::ReadVaryingCell(size_t column, const List& list, uint64_t timestep,
                                    Piece::Cells& cells) {
  const Column& spec = schema_.columns[column];
  shape_ = spec.shape;
  if (sizes_.size() < spec.named.size()) sizes_.resize(spec.named.size());
  for (size_t i = 0; i < spec.named.size(); ++i) {
    // A missing cell needs no dimensions.
    shape_[spec.named[i].axis] = list.values.size == 0 ? 0 : NamedSize(column, i, timestep);
  }
  cells_.ReadVarying(column, list, shape_, cells);
  if (!spec.cell.partitions.empty()) structure_.PartitionCell(column, timestep, cells);
  if (spec.sparse) structure_.IndexCell(column, cells);
}

int64_t RecordDecoder::NamedSize(size_t column, size_t dimension, uint64_t timestep) {
  const NamedDimension& named = schema_.columns[column].named[dimension];
  std::vector<int64_t>& sizes = sizes_[dimension];
  if (timestep == 0 || named.stride == 0) {  // With a stride, the list is as long as the timesteps.
    const auto* hit = finder_.Feature(schema_.derived[column].named_keys[dimension]);
    const List list = hit ? ParseFeature(hit->value, scratch_) : List{};
    sizes.clear();
    if (list.kind == Kind::kInt64) DecodeIntegers(list, sizes);
  }
  const uint64_t at = named.index.value_or(0) + named.stride * timestep;
  if (at >= sizes.size() || sizes[at] < 0 || (!named.index && sizes.size() != 1)) {
    throw Mismatch(MismatchCause::kBadDimension, static_cast<int64_t>(named.axis));
  }
  return sizes[at];
}

}  // namespace fastrec
