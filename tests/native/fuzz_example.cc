// Any bytes through every kind of column, and the shortcuts against the general parser.
#include <algorithm>

#include "decode/decoder.h"
#include "proto/survey.h"
#include "support.h"

namespace fastrec {
namespace {

// Columns that read "a", and go by "b" and "c" too.
std::vector<Column> CompositeColumns() {
  Column list;
  list.key = "a";
  list.shape = {-1};
  list.free = true;
  Column raw = list;
  raw.encoding = Encoding::kRaw;
  raw.type = Type::kUint8;

  std::vector<Column> columns;
  for (int number = 0; number <= static_cast<int>(RowPartition::Kind::kEvenRows); ++number) {
    const RowPartition inner{static_cast<RowPartition::Kind>(number), "b", 2};
    const RowPartition outer{RowPartition::Kind::kRowLengths, "c"};
    columns.emplace_back(list).cell.partitions = {inner};
    columns.emplace_back(list).cell.partitions = {outer, inner};
    columns.emplace_back(Column(columns.back())).sequence = true;
    Column& frames = columns.emplace_back(raw);
    frames.sequence = frames.repeated = true;
    frames.timesteps.partitions = {inner};
  }
  columns.emplace_back(list).sparse = {{"b", "c"}, {3, 3}};
  columns.emplace_back(raw).compressed = kReadsZlib;
  for (const Shape& shape : {Shape{2}, Shape{2, 2}, Shape{-1, 2}}) {
    Column& stack = columns.emplace_back(list);
    stack.stacked = {"a", "b"};
    stack.shape = shape;
    stack.free = shape[0] < 0;
  }
  Column& shaped = columns.emplace_back(raw);
  shaped.free = false;
  shaped.sequence = shaped.repeated = shaped.cell.padded = true;
  shaped.named = {{0, "b", 0, 1}};
  return columns;
}

// Each level's splits must rise from 0 to the number of rows or values below it.
void CheckSplits(const Batch& batch) {
  int64_t below = batch.arrays[0].shape[0];
  for (size_t level = batch.arrays.size() - 1; level > 0; --level) {
    const Array& array = batch.arrays[level];
    const std::span splits(reinterpret_cast<const int64_t*>(array.buffer.data()),
                           ElementsOf(array.shape));
    CHECK(splits.front() == 0 && splits.back() == below && std::ranges::is_sorted(splits));
    below = std::ssize(splits) - 1;
  }
  CHECK(below == static_cast<int64_t>(batch.rows));
}

// One schema for each combination, since a record must fit all of a schema to get far.
std::vector<std::shared_ptr<const Schema>> AllSchemas() {
  std::vector<std::shared_ptr<const Schema>> schemas;
  for (const Column& column : CompositeColumns()) {
    schemas.push_back(std::make_shared<Schema>(std::vector{column}, false, 1 << 12));
  }
  for (const Encoding encoding : {Encoding::kList, Encoding::kRaw, Encoding::kTensor}) {
    for (const Type type :
         {Type::kInt64, Type::kFloat32, Type::kBytes, Type::kInt8, Type::kFloat16}) {
      for (unsigned form = 0; form < 32; ++form) {
        const bool named = form % 4 == 3;
        if ((encoding == Encoding::kRaw && type == Type::kBytes) ||
            (encoding == Encoding::kList && named)) {
          continue;
        }
        Column column;
        column.encoding = encoding;
        column.type = type;
        column.key = "a";
        column.free = form % 4 == 2 || (named && form & 16);
        column.shape = std::vector<Shape>{{}, {2}, {-1}, {column.free ? -1 : 2, -1}}[form % 4];
        if (named) column.named = {{1, "b"}};
        column.sequence = form & 4;
        column.timesteps = {(form & 12) == 12, form & 16 ? std::optional(2) : std::nullopt, true};
        column.cell = {(form & 8) != 0, form % 4 == 2 ? column.timesteps.max_length : std::nullopt,
                       true};
        column.or_feature = form == 13 && encoding == Encoding::kList;
        schemas.push_back(std::make_shared<Schema>(std::vector{column}, form == 17, 1 << 12));
      }
    }
  }
  return schemas;
}

// What the general parser says that a dense or ragged column of int64 or float32 must hold.
std::optional<std::string> Expected(const Column& column, Bytes record, Pool& pool) {
  if (column.encoding != Encoding::kList || column.or_feature || column.timesteps.max_length ||
      column.sparse || !column.stacked.empty() || column.cell.padded ||
      (column.type != Type::kInt64 && column.type != Type::kFloat32)) {
    return std::nullopt;
  }
  Scratch scratch{pool};
  std::string values;
  std::vector<int64_t> integers;
  try {
    Contents contents = ParseContents(record, scratch);
    for (const List& list : contents[{column.sequence ? kFeatureLists : kFeatures, "a"}]) {
      if (list.kind == Kind::kInt64) DecodeIntegers(list, integers);
      const Bytes decoded{reinterpret_cast<const uint8_t*>(integers.data()), 8 * integers.size()};
      values += (list.kind == Kind::kInt64 ? decoded : list.values).text();
    }
  } catch (const Mismatch&) {
    return std::nullopt;  // Garbage in a feature that the column does not read.
  }
  return values;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 2) return 0;
  static const auto schemas = AllSchemas();
  const auto& schema = schemas[Load<uint16_t>(data) % schemas.size()];
  const Exact input({data + 2, size - 2}), other({data + 2, (size - 2) / 2});
  Pool pool;
  Scratch scratch{pool};
  Survey().Add(input.bytes(), scratch);

  // Twice, so that the second meets a decoder that expects its keys; and half of it, to skip.
  std::vector<Record> records;
  for (const Exact* record : {&input, &input, &other}) {
    records.push_back(Record::At({}, record->bytes().data, record->bytes().size));
  }
  BatchBuilder builder(schema, 3, pool);
  builder.Add(Decoder(*schema, {false, true}, pool).Decode(records, builder, 0));
  try {
    const Batch batch = builder.Finish(3);
    const Array& array = batch.arrays[0];
    const Bytes values{array.buffer.data(), ElementsOf(array.shape) * SizeOf(array.type)};
    CHECK(values.size <= array.buffer.capacity());
    if (!schema->columns[0].sparse) CheckSplits(batch);
    const auto expected = Expected(schema->columns[0], input.bytes(), pool);
    if (expected && batch.rows >= 2) CHECK(values.text().starts_with(*expected + *expected));
  } catch (const Mismatch& mismatch) {
    CHECK(mismatch.cause == MismatchCause::kShapesDiffer);
  } catch (const std::bad_alloc&) {
    // Padding to shapes that hold nothing, but are huge in another direction.
  }
  return 0;
}

}  // namespace fastrec
