// The threaded pipeline in random configurations, for ThreadSanitizer.
#include <numeric>

#include "pipeline/pipeline.h"
#include "proto/encoder.h"
#include "source/block_shuffle.h"
#include "source/indexed_source.h"
#include "support.h"

namespace fastrec {
namespace {

constexpr uint64_t kRecords = 3000;
constexpr uint64_t kDamaged = 2000;  // In the damaged copy.

// Record n holds its id, and n % 5 more copies of it.
struct Data {
  Data() {
    std::vector<uint64_t> offsets{0};
    for (int64_t id = 0; id < int64_t{kRecords}; ++id) {
      const std::vector<int64_t> copies(static_cast<size_t>(id % 5), id);
      const int64_t one[] = {0, 1}, many[] = {0, id % 5};
      const EncoderColumn columns[] = {{"id", Kind::kInt64, {&id, 1}, {}, {}, one, {}},
                                       {"copies", Kind::kInt64, copies, {}, {}, many, {}}};
      EncodeRecords(columns, 1, *pool, bytes[0]);
      offsets.push_back(bytes[0].size());
    }
    uint8_t* copy = bytes[1].Extend(*pool, bytes[0].size());
    Copy(copy, bytes[0].bytes());
    copy[offsets[kDamaged] + kHeaderBytes] ^= 1;
    for (size_t i = 0; i < 2; ++i) infos[i] = files[i].Fill(bytes[i].bytes());
    index = std::make_shared<Index>(Index::Build(offsets, {}, {}));

    std::vector<Column> columns(2);
    columns[0].key = "id";
    columns[1].key = "copies";
    columns[1].shape = {-1};
    columns[1].free = true;
    schema = std::make_shared<Schema>(columns, false, kLargestRecord);
  }

  std::shared_ptr<Pool> pool = std::make_shared<Pool>();
  GrowingBuffer bytes[2];  // Sound, and damaged.
  TemporaryFile files[2];
  FileInfo infos[2];
  std::shared_ptr<const Index> index;
  std::shared_ptr<const Schema> schema;
};

void Fill(Pipe& pipe, Bytes bytes) {
  if (!pipe.AwaitDemand()) return;
  for (size_t at = 0; at < bytes.size; at += 999) {
    if (!pipe.Push({bytes.data + at, std::min<size_t>(999, bytes.size - at)})) return;
  }
  pipe.End(Pipe::Ending::kClean);
}

// Returns whether the pipeline ended in damage.
bool Drain(Pipeline& pipeline, std::vector<int64_t>& ids) {
  try {
    Delivery delivery;
    for (Pipeline::Outcome outcome{}; outcome != Pipeline::Outcome::kEnd;) {
      outcome = pipeline.Next(delivery, std::chrono::milliseconds(1));
      if (outcome == Pipeline::Outcome::kStopped) break;
      if (outcome != Pipeline::Outcome::kBatch) continue;
      auto at = [&](size_t array, size_t i) {
        return Load<int64_t>(delivery.batch.arrays[array].buffer.data() + 8 * i);
      };
      for (size_t row = 0; row < delivery.batch.rows; ++row) {
        const int64_t id = ids.emplace_back(at(0, row));
        CHECK(at(2, row + 1) - at(2, row) == id % 5);
        CHECK(id % 5 == 0 || at(1, static_cast<size_t>(at(2, row))) == id);
      }
    }
  } catch (const Damaged& damaged) {
    CHECK(damaged.where.record == kDamaged);
    return true;
  }
  return false;
}

void RunOnce(Data& data, Random& random) {
  auto coin = [&](uint64_t one_in) { return random.Below(one_in) == 0; };
  const bool indexed = coin(3), piped = !indexed && coin(2), shuffled = coin(2);
  const bool damaged = coin(2), interrupted = coin(5);
  PipelineOptions options;
  BatchSchedule& schedule = options.schedule;
  schedule.batch_size = 1 + random.Below(coin(2) ? 8 : 2000);
  schedule.drop_remainder = !indexed && coin(3);
  options.skip_policy.damage = coin(2);
  options.caller_helps = !piped && coin(2);
  options.workers = static_cast<unsigned>(random.Below(6)) + !options.caller_helps;
  options.prefetch_bytes = uint64_t{1} << random.Below(24);
  options.watched_records = 1000;
  const Checks checks{.skip_damage = options.skip_policy.damage};

  std::shared_ptr<Source> source;
  Span span;
  span.file = data.infos[damaged];
  if (indexed) {
    schedule.full_steps = kRecords / schedule.batch_size;
    if (kRecords % schedule.batch_size) schedule.tail = {kRecords % schedule.batch_size};
    const Share share{0, schedule.batch_size, {schedule.Begin(schedule.full_steps)}};
    const auto table =
        std::make_shared<FileTable>(std::vector{span.file}, std::vector{data.index}, coin(2));
    source = std::make_shared<IndexedSource>(table, schedule, share,
                                             shuffled ? std::optional(random.Next()) : std::nullopt,
                                             checks, data.pool);
  } else {
    if (piped) span.pipe = std::make_shared<Pipe>(data.pool, 0, 0, 1 + random.Below(9000));
    const Interleave interleave{1, 100 + random.Below(9000), 0};
    auto stream =
        std::make_unique<SequentialSource>(std::vector{span}, interleave, checks, data.pool);
    if (shuffled) {
      source = std::make_shared<BlockShuffle>(std::move(stream), 1 + random.Below(200'000), 1,
                                              data.pool);
    } else {
      source = std::move(stream);
    }
  }

  Pipeline pipeline(source, data.schema, options, data.pool);
  std::thread filler([&] {
    if (piped) Fill(*span.pipe, data.bytes[damaged].bytes());
  });
  std::thread stopper([&, delay = random.Below(3000)] {
    std::this_thread::sleep_for(std::chrono::microseconds(delay));
    CHECK(pipeline.progress().records <= kRecords);
    if (interrupted) pipeline.Stop();
  });
  std::vector<int64_t> ids;
  const bool failed = Drain(pipeline, ids);
  stopper.join();
  pipeline.Stop();
  filler.join();

  const bool skipped = damaged && options.skip_policy.damage;
  if (shuffled) std::sort(ids.begin(), ids.end());
  CHECK(std::adjacent_find(ids.begin(), ids.end(), std::greater_equal()) == ids.end());
  if (interrupted) return;
  CHECK(failed == (damaged && !skipped));
  const uint64_t planned = failed ? kDamaged : kRecords;
  const bool whole_batches = failed || schedule.drop_remainder;
  const uint64_t expected = planned - (whole_batches ? planned % schedule.batch_size : 0);
  if (!(failed && shuffled)) CHECK(ids.size() + pipeline.progress().skipped_records == expected);
}

}  // namespace
}  // namespace fastrec

int main(int count, char** arguments) {
  fastrec::Data data;
  fastrec::Random random(0);
  const int rounds = count > 1 ? std::atoi(arguments[1]) : 400;
  for (int round = 0; round < rounds; ++round) fastrec::RunOnce(data, random);
  std::printf("pipeline: %d configurations ok\n", rounds);
}
