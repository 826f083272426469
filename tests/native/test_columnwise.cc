// Which records the columnwise reader takes. The fuzzers and the Python tests check values, and
// would pass if it left every record to the entry finder.
#include "decode/columnwise.h"
#include "protobuf.h"
#include "support.h"

namespace fastrec {
namespace {

using namespace std::string_literals;

constexpr size_t kRecords = 45, kInWholeGroups = 40;

std::string EntryOf(const std::string& key, const std::string& feature) {
  return Delimited(1, Delimited(1, key) + Delimited(2, feature));
}

// An Example in which "a" is 7, followed by some entries with an empty key and no values.
std::string ExampleWith(size_t more_entries) {
  std::string map = EntryOf("a", Delimited(3, Delimited(1, Varint(7))));
  for (size_t i = 0; i < more_entries; ++i) map += EntryOf("", "");
  return Delimited(kFeatures, map);
}

size_t RecordsTaken(const std::string& example) {
  Pool pool;
  std::vector<Column> columns(1);
  columns[0].key = "a"s;
  columns[0].type = Type::kInt64;
  columns[0].shape = {1};
  const auto schema = std::make_shared<Schema>(std::move(columns), false, kLargestRecord);
  const Exact copy(Bytes::Of(example));
  const std::vector records(kRecords, Record::At({0, 0, 0}, copy.bytes().data, example.size()));
  BatchBuilder batch(schema, kRecords, pool);
  Arena strings;
  ColumnwiseReader reader(*schema, pool);
  reader.BeginPiece(batch, strings);
  const size_t taken = reader.Read(records, 0);
  for (size_t row = 0; row < taken; ++row) CHECK(Load<int64_t>(batch.dense(0) + 8 * row) == 7);
  return taken;
}

}  // namespace
}  // namespace fastrec

int main() {
  using namespace fastrec;
  CHECK(RecordsTaken(ExampleWith(0)) == kInWholeGroups);
  CHECK(RecordsTaken(ExampleWith(10'000)) == kInWholeGroups);
  CHECK(RecordsTaken(ExampleWith(100'000)) == 0);  // Their order would take too much memory.
  std::puts("columnwise: ok");
}
