// Schemas of several keys, on records that repeat and vary their order of keys, so that the entry
// finder's and the columnwise reader's predictions both hit and miss. Every column must hold what
// the general parser says, and just the records that it refuses must be skipped.
//
// Random bytes would seldom be a record that fits, so the input is a program:
//   a byte whose low bit closes the schema; the number of columns; a key and a form for each; then
//   (edit, target, argument) for as long as it lasts. See Edit.
#include <algorithm>
#include <deque>
#include <map>

#include "base/random.h"
#include "decode/decoder.h"
#include "ids/farm_hash.h"
#include "proto/recognise.h"
#include "protobuf.h"
#include "support.h"

namespace fastrec {
namespace {

using namespace std::string_literals;

constexpr size_t kMostColumns = 8, kMostEntries = 24, kMostRecords = 100, kBuckets = 1000003;

// Neighbours differ in just what one part of a fingerprint, or none of it, can tell.
const std::string kKeys[] = {
    "a",
    "b",
    "a\0"s,
    "",
    "ab",
    "feature0",
    "feature1",
    "feature0a",
    "feature0b",
    "sixteen/bytes/0",
    "sixteen/bytes/00",
    "sixteen/bytes/01",
    "sixteen/Bytes/00",
    "sixteen/bytes/000",
    "sixteen/-0-bytes/00",
    "sixteen/-1-bytes/00",  // With the two ends of a short one.
    std::string(115, 'k'),  // An entry of about 128 bytes.
    std::string(130, 'k'),
    std::string(44, 'k'),  // The longest that is read columnwise.
    std::string(43, 'k') + "x",
    std::string(20, 'k') + "x" + std::string(23, 'k'),
    std::string(45, 'k'),
};

struct Form {
  Type type;
  int64_t count;  // -1 for any number.
  bool sequence = false, hashed = false;
};

// The first six have shortcuts, unless two columns share the key.
constexpr Form kForms[] = {
    {Type::kInt64, 1},
    {Type::kFloat32, 1},
    {Type::kInt64, 3},
    {Type::kFloat32, 2},
    {Type::kInt64, 8},
    {Type::kFloat32, 8},
    {Type::kInt64, 9},
    {Type::kFloat32, 30},
    {Type::kInt64, -1},
    {Type::kFloat32, -1},
    {Type::kBytes, 1},
    {Type::kInt64, 1, true},
    {Type::kInt64, 1, false, true},
    {Type::kInt64, -1, false, true},
};

class Program {
 public:
  explicit Program(Bytes bytes) : rest_(bytes) {}

  bool ended() const { return rest_.size == 0; }
  uint8_t Next() {
    if (ended()) return 0;
    --rest_.size;
    return *rest_.data++;
  }

 private:
  Bytes rest_;
};

std::shared_ptr<const Schema> ReadSchema(Program& program) {
  const bool closed = program.Next() & 1;
  std::vector<Column> columns(1 + program.Next() % kMostColumns);
  for (Column& column : columns) {
    column.key = kKeys[program.Next() % std::size(kKeys)];
    const uint8_t choice = program.Next();
    const Form form = kForms[choice % 128 % std::size(kForms)];
    column.type = form.type;
    column.shape = {form.count};
    column.free = form.count < 0;
    column.sequence = form.sequence;
    if (form.hashed) column.ids = Ids{.buckets = kBuckets};
    if (choice >= 128 && !column.free) {
      column.default_value = {
          std::string(static_cast<size_t>(form.count) * SizeOf(form.type), 'd')};
    }
  }
  return std::make_shared<Schema>(std::move(columns), closed, kLargestRecord);
}

// Writing records

enum class Style { kCanonical, kUnpacked, kValueFirst, kLongSize, kUnknownField, kNewMap, kCount };

// An entry to write. Its values are drawn anew for each record, so that a stale row shows.
struct Draft {
  std::string key;
  Kind kind;
  size_t count;
  bool sequence = false;
  Style style = Style::kCanonical;
};

std::string WriteFeature(const Draft& draft, Random& random) {
  const bool packed = draft.style != Style::kUnpacked && draft.kind != Kind::kBytes;
  std::string values;
  for (size_t i = 0; i < draft.count; ++i) {
    const uint64_t bits = random.Next();
    const std::string four(reinterpret_cast<const char*>(&bits), 4);
    if (draft.kind == Kind::kBytes) values += Delimited(1, four.substr(bits >> 62));
    if (draft.kind == Kind::kFloat) values += (packed ? "" : "\x0d") + four;
    if (draft.kind == Kind::kInt64) values += (packed ? "" : "\x08") + Varint(bits >> bits % 64);
  }
  if (draft.kind == Kind::kNone) return "";
  return Delimited(static_cast<unsigned>(draft.kind), packed ? Delimited(1, values) : values);
}

std::string WriteRecord(const std::vector<Draft>& drafts, Random& random) {
  std::string record, features, lists;
  for (const Draft& draft : drafts) {
    std::string value = draft.sequence ? "" : WriteFeature(draft, random);
    for (uint64_t left = draft.sequence ? random.Below(4) : 0; left != 0; --left) {
      value += Delimited(1, WriteFeature(draft, random));
    }
    const std::string key = Delimited(1, draft.key);
    value = Delimited(2, value);
    std::string entry = draft.style == Style::kValueFirst ? value + key : key + value;
    if (draft.style == Style::kUnknownField) entry += "\x18\x01";
    if (draft.style == Style::kNewMap) record += Delimited(kFeatures, std::exchange(features, ""));
    (draft.sequence ? lists : features) += Delimited(1, entry, draft.style == Style::kLongSize);
  }
  record += Delimited(kFeatures, features);
  return lists.empty() ? record : record + Delimited(kFeatureLists, lists);
}

enum class Edit {
  // These write some records as drafted, or one with a byte changed, or one with a byte, perhaps a
  // size, lowered.
  kWrite,
  kWriteChanged,
  kWriteLowered,
  // These change the drafts for all later records.
  kSwap,
  kRemove,
  kRepeat,
  kInsert,
  kRename,
  kResize,
  kRetype,
  kRestyle,
  kChangeSection,
  kReset,
  kCount
};

std::vector<std::string> ReadRecords(Program& program, const Schema& schema) {
  std::vector<Draft> fitting;
  for (const Column& column : schema.columns) {
    const auto count = static_cast<size_t>(column.free ? 2 : column.shape[0]);
    fitting.push_back({column.key, column.kind(), count, column.sequence});
  }
  std::vector<Draft> drafts = fitting;
  std::vector<std::string> records;
  Random random(0);
  while (!program.ended() && records.size() < kMostRecords) {
    const auto edit = static_cast<Edit>(program.Next() % static_cast<int>(Edit::kCount));
    const uint8_t target = program.Next(), argument = program.Next();
    if (edit <= Edit::kWriteLowered) {
      for (int more = edit == Edit::kWrite ? argument % 20 : 0; more != 0; --more) {
        records.push_back(WriteRecord(drafts, random));
      }
      std::string& record = records.emplace_back(WriteRecord(drafts, random));
      char& byte = record[target % record.size()];
      if (edit == Edit::kWriteChanged) byte = static_cast<char>(argument);
      if (edit == Edit::kWriteLowered) byte = static_cast<char>(byte - 1 - argument % 4);
      continue;
    }
    if (edit == Edit::kReset || drafts.empty() || drafts.size() >= kMostEntries) {
      drafts = fitting;
      continue;
    }
    const auto draft = drafts.begin() + target % std::ssize(drafts);
    const auto other = drafts.begin() + argument % std::ssize(drafts);
    const std::string& key = kKeys[argument % std::size(kKeys)];
    if (edit == Edit::kSwap) std::iter_swap(draft, other);
    if (edit == Edit::kRemove) drafts.erase(draft);
    if (edit == Edit::kRepeat) drafts.insert(other, Draft(*draft));
    if (edit == Edit::kInsert) drafts.insert(draft, {key, draft->kind, draft->count});
    if (edit == Edit::kRename) draft->key = key;
    if (edit == Edit::kResize) draft->count = argument % 34;
    if (edit == Edit::kRetype) draft->kind = static_cast<Kind>(argument % 4);
    if (edit == Edit::kRestyle) {
      draft->style = static_cast<Style>(argument % static_cast<int>(Style::kCount));
    }
    if (edit == Edit::kChangeSection) draft->sequence = !draft->sequence;
  }
  return records;
}

// The general parser

// A column's values in some rows, and the number in each. A string is its size and then its bytes.
struct Values {
  std::string bytes;
  std::vector<int64_t> lengths;

  void AddString(Bytes string) { (bytes += Varint(string.size)) += string.text(); }
  bool operator==(const Values&) const = default;
};

[[noreturn]] void Reject() { throw Mismatch(MismatchCause::kMalformed); }

void AddCell(const Column& column, Bytes feature, Scratch& scratch, Values& row) {
  const List list = ParseNonCanonicalFeature(feature, scratch);
  if (list.values.size == 0) {
    if (column.free) return;
    if (column.default_value.empty()) Reject();
    const std::string& value = column.default_value[0];
    if (column.type == Type::kBytes) row.AddString(Bytes::Of(value));
    if (column.type != Type::kBytes) row.bytes += value;
    row.lengths[0] += column.shape[0];
    return;
  }
  const auto count = static_cast<int64_t>(CountValues(list));
  if (list.kind != column.kind() || (!column.free && count != column.shape[0])) Reject();
  row.lengths[0] += count;
  if (list.kind == Kind::kBytes) {
    ForEachString(list, [&](Bytes string) {
      const uint64_t id = FarmHash(string) % kBuckets;
      column.ids ? void(row.bytes.append(reinterpret_cast<const char*>(&id), 8))
                 : row.AddString(string);
    });
  }
  if (list.kind == Kind::kFloat) row.bytes += list.values.text();
  if (list.kind == Kind::kInt64) {
    std::vector<int64_t> integers;
    DecodeIntegers(list, integers);
    row.bytes.append(reinterpret_cast<const char*>(integers.data()), 8 * integers.size());
  }
}

struct Expectation {
  bool defined = true;
  std::optional<std::vector<Values>> row;  // For each column; nothing if it must be skipped.
};

Expectation Expect(const Schema& schema, Bytes record, Pool& pool) {
  Scratch scratch{pool};
  std::map<std::pair<uint64_t, std::string_view>, Bytes> entries;
  bool in_lists = false;
  std::vector<Values> row;
  try {
    ForEachField(record, [&](const Field& map) {
      if (!map.IsDelimited(kFeatures) && !map.IsDelimited(kFeatureLists)) return;
      in_lists = map.number == kFeatureLists;
      ForEachField(map.bytes, [&](const Field& field) {
        if (!field.IsDelimited(1)) return;
        const Entry entry = ParseEntry(field.bytes, scratch);
        entries[{map.number, entry.key.text()}] = entry.value;
      });
      in_lists = false;
    });
    auto is_read = [&](std::string_view key, std::optional<bool> as_sequence) {
      return std::any_of(schema.columns.begin(), schema.columns.end(), [&](const Column& column) {
        return column.key == key && column.sequence == as_sequence.value_or(column.sequence);
      });
    };
    bool any_read = false;
    for (const auto& [name, value] : entries) {
      any_read |= is_read(name.second, std::nullopt);
      if (schema.closed && !is_read(name.second, std::nullopt)) Reject();
    }
    if (!any_read && !IsExample(record)) Reject();
    for (const Column& column : schema.columns) {
      const Section section = column.sequence ? kFeatureLists : kFeatures;
      const Section other = column.sequence ? kFeatures : kFeatureLists;
      const auto found = entries.find({section, column.key});
      const bool absent = found == entries.end();
      if (absent && entries.contains({other, column.key}) &&
          !is_read(column.key, !column.sequence)) {
        Reject();
      }
      const Bytes value = absent ? Bytes{} : found->second;
      Values& values = row.emplace_back(Values{"", {0}});
      if (!column.sequence) {
        AddCell(column, value, scratch, values);
        continue;
      }
      ForEachField(value, [&](const Field& field) {
        if (field.IsDelimited(1)) AddCell(column, field.bytes, scratch, values);
      });
    }
  } catch (const Mismatch&) {
    // A schema with no feature lists may ignore a malformed field 2, or any part of it.
    return {!in_lists || schema.reads_feature_lists, std::nullopt};
  }
  return {true, row};
}

// The decoder

std::vector<Values> ValuesOf(const Schema& schema, const Batch& batch) {
  std::vector<Values> columns;
  auto array = batch.arrays.begin();
  for (const Column& column : schema.columns) {
    Values& values = columns.emplace_back();
    const uint8_t* data = array->buffer.data();
    const size_t count = ElementsOf(array++->shape);
    if (column.type == Type::kBytes) {
      for (size_t i = 0; i < count; ++i) values.AddString(Load<Bytes>(data + i * sizeof(Bytes)));
    } else {
      values.bytes = Bytes{data, count * SizeOf(column.type)}.text();
    }
    values.lengths.assign(batch.rows, column.shape[0]);
    if (column.dense()) continue;
    const uint8_t* splits = array++->buffer.data();
    for (size_t row = 0; row < batch.rows; ++row) {
      values.lengths[row] = Load<int64_t>(splits + 8 * row + 8) - Load<int64_t>(splits + 8 * row);
    }
  }
  return columns;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static Pool pool;
  Program program({data, size});
  const auto schema = ReadSchema(program);

  std::deque<Exact> payloads;
  std::vector<Record> records;
  std::vector<Values> expected(schema->columns.size());
  std::vector<uint64_t> to_skip;
  for (const std::string& record : ReadRecords(program, *schema)) {
    const Bytes payload = payloads.emplace_back(Bytes::Of(record)).bytes();
    const auto [defined, row] = Expect(*schema, payload, pool);
    if (!defined) continue;
    if (!row) to_skip.push_back(records.size());
    records.push_back(Record::At({0, records.size(), 0}, payload.data, payload.size));
    for (size_t column = 0; row && column < expected.size(); ++column) {
      expected[column].bytes += (*row)[column].bytes;
      expected[column].lengths.push_back((*row)[column].lengths[0]);
    }
  }

  // The second batch meets what the decoder has learnt from the first, and is made of two pieces.
  Decoder decoder(*schema, {false, true}, pool);
  for (const size_t cut : {size_t{0}, records.size() / 2}) {
    BatchBuilder builder(schema, records.size(), pool);
    builder.Add(decoder.Decode(std::span(records).subspan(cut), builder, cut));
    if (cut != 0) builder.Add(decoder.Decode(std::span(records).first(cut), builder, 0));
    const Batch batch = builder.Finish(records.size());
    std::vector<uint64_t> skipped;
    for (const Mismatch& mismatch : batch.skipped.mismatches)
      skipped.push_back(mismatch.where.record);
    CHECK(skipped == to_skip);
    CHECK(ValuesOf(*schema, batch) == expected);
  }
  return 0;
}

}  // namespace fastrec
