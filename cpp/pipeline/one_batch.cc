#include "pipeline/one_batch.h"

#include <stdexcept>

namespace fastrec {
namespace {

constexpr size_t kRunBytes = 256 << 10;

// `fill(first_row, pool, run)` puts at least one record into the run.
template <class Fill>
Batch MakeBatch(size_t rows, std::shared_ptr<const Schema> schema, SkipPolicy skip_policy,
                const Labels& labels, Fill fill) {
  Pool pool;
  Decoder decoder(*schema, skip_policy, pool, labels);
  BatchBuilder builder(schema, rows, pool);
  Run run;
  for (size_t row = 0; row < rows; row += run.records.size()) {
    run.Clear();
    fill(row, pool, run);
    builder.Add(decoder.Decode(run.records, builder, row));
  }
  return builder.Finish(rows);
}

}  // namespace

Batch Gather(FileTable& files, std::span<const uint64_t> numbers, const Checks& checks,
             std::shared_ptr<const Schema> schema, SkipPolicy skip_policy, const Labels& labels) {
  for (const uint64_t number : numbers) {
    if (number >= files.records()) throw std::out_of_range("no record has this number");
  }
  Located located = files.Locate(numbers, checks);
  auto part = located.runs.begin();
  auto fill = [&](size_t, Pool& pool, Run& run) {
    files.Fetch(located, *part++, checks, pool, run);
  };
  return MakeBatch(numbers.size(), std::move(schema), skip_policy, labels, fill);
}

Batch DecodePayloads(std::span<const Bytes> payloads, std::span<const Location> locations,
                     std::shared_ptr<const Schema> schema, SkipPolicy skip_policy,
                     const Labels& labels) {
  auto fill = [&](size_t row, Pool& pool, Run& run) {
    for (; row < payloads.size() && run.capacity() < kRunBytes; ++row) {
      // Copied, because the decoder needs kSlack readable bytes after a payload.
      const Bytes copy = run.extra.Keep(pool, payloads[row]);
      const Location where = locations.empty() ? Location{0, row, 0} : locations[row];
      run.records.push_back(Record::At(where, copy.data, copy.size));
    }
  };
  return MakeBatch(payloads.size(), std::move(schema), skip_policy, labels, fill);
}

}  // namespace fastrec
