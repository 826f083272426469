#include "decode/record_decoder.h"

#include "decode/canonical_timesteps.h"
#include "proto/recognise.h"
#include "simd/varint.h"

namespace fastrec {

RecordDecoder::RecordDecoder(const Schema& schema, Pool& pool, Draws draws)
    : schema_(schema),
      pool_(pool),
      scratch_{pool},
      cells_(schema, pool, std::move(draws)),
      finder_(schema, scratch_),
      dense_(schema.columns.size()) {}

void RecordDecoder::BeginPiece(const BatchBuilder& batch, Piece& piece) {
  cells_.KeepStringsIn(piece.strings);
  finder_.BeginPiece(batch);
  for (size_t column = 0; column < dense_.size(); ++column) dense_[column] = batch.dense(column);
}

bool RecordDecoder::Saw(size_t column) const {
  const uint32_t number = schema_.derived[column].key;
  return number == KeyTable::kAbsent || finder_.Saw(number);
}

void RecordDecoder::ReadColumns(const Record& record, uint64_t row, Piece& piece) {
  // A key of the schema proves an Example. Without one, any other message would take the defaults.
  if (finder_.FoundNone() && !IsExample(record.payload())) ThrowMalformed();
  ImageCells* const images = cells_.images();
  if (images) images->BeginRecord(record.location());
  size_t column = 0;
  try {
    for (; column < dense_.size(); ++column) ReadColumn(column, record, row, piece);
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
    }
    return;
  }
  if (spec.sequence) {
    Piece::Cells& cells = piece.columns[column];
    return spec.repeated ? ReadRepeated(column, cells) : ReadTimesteps(column, cells);
  }

  List list;
  if (const auto* hit = finder_.Feature(facts.key)) {
    if (!hit->value.data) return;  // A shortcut has stored it.
    list = ParseFeature(hit->value, scratch_);
  } else if (finder_.FeatureList(facts.key) && !facts.in_both_sections) {
    throw Mismatch(MismatchCause::kWrongSection);
  }
  if (dense_[column]) {
    cells_.ReadFixed(column, list, dense_[column] + facts.elements * facts.width * row);
  } else {
    ReadVaryingCell(column, list, piece.columns[column]);
  }
}

void RecordDecoder::ReadTimesteps(size_t column, Piece::Cells& cells) {
  const Column& spec = schema_.columns[column];
  const Schema::Derived& facts = schema_.derived[column];
  uint64_t timesteps = 0;
  if (const auto* hit = finder_.FeatureList(facts.key)) {
    Bytes rest = hit->value;
    timesteps = ReadCanonicalTimesteps(column, rest, cells.values);
    const uint64_t most = spec.timesteps.max_length.value_or(kUnbounded);
    try {
      ForEachDelimited(rest, 1, [&](Bytes feature) {
        if (timesteps < most) ReadTimestep(column, ParseFeature(feature, scratch_), cells);
        ++timesteps;
      });
    } catch (Mismatch& mismatch) {
      mismatch.timestep = static_cast<int64_t>(timesteps);
      throw;
    }
  } else if (const auto* feature = finder_.Feature(facts.key); feature && spec.or_feature) {
    timesteps = cells_.ReadMany(column, ParseFeature(feature->value, scratch_), cells.values);
  } else if (feature && !facts.in_both_sections) {
    throw Mismatch(MismatchCause::kWrongSection);
  } else if (spec.required) {
    throw Mismatch(MismatchCause::kMissing);
  }
  cells.timesteps.push_back(static_cast<int64_t>(spec.timesteps.KeptLength(timesteps)));
}

// Reads each value of a BytesList as if it were a timestep's only one.
void RecordDecoder::ReadRepeated(size_t column, Piece::Cells& cells) {
  const Column& spec = schema_.columns[column];
  const Schema::Derived& facts = schema_.derived[column];
  const auto* hit = finder_.Feature(facts.key);
  if (!hit && finder_.FeatureList(facts.key) && !facts.in_both_sections) {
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
      if (timestep < kept) ReadTimestep(column, {Kind::kBytes, field}, cells);
      begin = value.end();
      ++timestep;
    });
  } catch (Mismatch& mismatch) {
    mismatch.timestep = static_cast<int64_t>(timestep);
    throw;
  }
  cells.timesteps.push_back(static_cast<int64_t>(kept));
}

[[gnu::always_inline]] inline void RecordDecoder::ReadTimestep(size_t column, const List& list,
                                                               Piece::Cells& cells) {
  if (schema_.columns[column].cells_vary()) return ReadVaryingCell(column, list, cells);
  const Schema::Derived& facts = schema_.derived[column];
  cells_.ReadFixed(column, list, cells.values.Extend(pool_, Times(facts.elements, facts.width)));
}

// Takes timesteps of float32 or int64 off the front of a feature list for as long as they are
// canonical, and returns their number.
uint64_t RecordDecoder::ReadCanonicalTimesteps(size_t column, Bytes& timesteps,
                                               GrowingBuffer& values) {
  const Column& spec = schema_.columns[column];
  const uint64_t count = schema_.derived[column].elements;
  const bool floats = spec.type == Type::kFloat32;
  if (spec.encoding != Encoding::kList || spec.cells_vary() || count == 0) return 0;
  if (!floats && (spec.type != Type::kInt64 || count > 8)) return 0;

  // A timestep takes at least six bytes and its values, which bounds the room to make.
  const size_t cell_bytes = count * SizeOf(spec.type), before = values.size();
  const uint64_t most = std::min(timesteps.size / (6 + (floats ? cell_bytes : count)),
                                 spec.timesteps.max_length.value_or(kUnbounded));
  uint8_t* out = values.Extend(pool_, most * cell_bytes);
  const size_t taken =
      (floats ? TakeFloatTimesteps : TakeIntegerTimesteps)(timesteps, count, most, out);
  values.Truncate(before + taken * cell_bytes);
  return taken;
}

void RecordDecoder::ReadVaryingCell(size_t column, const List& list, Piece::Cells& cells) {
  const Column& spec = schema_.columns[column];
  shape_ = spec.shape;
  for (size_t i = 0; i < spec.named.size(); ++i) {
    const auto* hit = finder_.Feature(schema_.derived[column].named_keys[i]);
    const List sizes = hit ? ParseFeature(hit->value, scratch_) : List{};
    const Bytes packed = sizes.values;
    int64_t& size = shape_[spec.named[i].axis];
    const bool sound = sizes.kind == Kind::kInt64 &&
                       DecodeVarintsSingly(packed.data, packed.end(), &size, 0, 1) == 1 &&
                       size >= 0;
    if (list.values.size == 0) {
      size = 0;  // A missing cell needs no dimensions.
    } else if (!sound) {
      throw Mismatch(MismatchCause::kBadDimension, static_cast<int64_t>(spec.named[i].axis));
    }
  }
  cells_.ReadVarying(column, list, shape_, cells);
}

}  // namespace fastrec
