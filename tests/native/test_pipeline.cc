// The threaded pipeline in random configurations of the kinds that the Python planner makes, for
// ThreadSanitizer. Every batch must hold exactly the records that pipeline_model.h says.
//
//   test_pipeline [rounds [first round]]
#include <signal.h>

#include "pipeline/pipeline.h"
#include "pipeline_model.h"
#include "source/block_shuffle.h"
#include "source/indexed_source.h"

namespace fastrec {
namespace {

constexpr unsigned kSecondsForDeadlock = 60;

// Threads that fill pipes in the order of their spans, as Python's do.
class PipeWriters {
 public:
  ~PipeWriters() {
    for (std::thread& thread : threads_) thread.join();
  }

  void Add(std::shared_ptr<Pipe> pipe, Bytes bytes) { jobs_.emplace_back(std::move(pipe), bytes); }

  void Start(size_t threads, size_t chunk_bytes) {
    while (threads_.size() < std::min(threads, jobs_.size())) {
      threads_.emplace_back([this, chunk_bytes] {
        for (size_t job; (job = next_++) < jobs_.size();) {
          Pipe& pipe = *jobs_[job].first;
          const bool whole = pipe.AwaitDemand() && Push(pipe, jobs_[job].second, chunk_bytes);
          pipe.End(whole ? Pipe::Ending::kClean : Pipe::Ending::kError);
        }
      });
    }
  }

  // With no threads, for pipes that may read ahead to their end.
  void FillNow() {
    for (const auto& [pipe, bytes] : jobs_) {
      CHECK(Push(*pipe, bytes, bytes.size));
      pipe->End(Pipe::Ending::kClean);
    }
  }

 private:
  static bool Push(Pipe& pipe, Bytes bytes, size_t chunk_bytes) {
    for (size_t at = 0; at < bytes.size; at += chunk_bytes) {
      if (!pipe.Push({bytes.data + at, std::min(chunk_bytes, bytes.size - at)})) return false;
    }
    return true;
  }

  std::vector<std::pair<std::shared_ptr<Pipe>, Bytes>> jobs_;
  std::atomic<size_t> next_{0};
  std::vector<std::thread> threads_;
};

// Planning

// Ranks share each step of one order, and fetch their records by number.
void PlanIndexed(const Dataset& data, const Steps& whole, const Steps& rest, ModelPlan& plan) {
  plan.indexed = true;
  plan.schedule.full_steps = rest.full;
  plan.schedule.tail = rest.TailOf(plan.rank);
  plan.share = {rest.start + plan.rank * rest.batch_size, rest.batch_size * rest.ranks, {}};
  for (size_t i = 0; i < rest.tail.size(); ++i) {
    plan.share.tail.push_back(rest.PositionAfter(rest.full + i) +
                              rest.Below(rest.tail[i], plan.rank));
  }
  plan.order = DealtOrder(data, plan, whole, whole.total() - rest.total());
}

// The epoch's order of whole files and, in a shuffle, of blocks.
std::vector<FileRange> PlanRanges(const Dataset& data, const ModelPlan& plan, Random& random) {
  std::vector<FileRange> ranges;
  const uint64_t block_records = 5 + random.Below(60);
  for (size_t file = 0; file < plan.files.size(); ++file) {
    const uint64_t records = data.files[file].records();
    const Storage storage = plan.files[file].storage;
    if (!plan.shuffle_key || storage == Storage::kCompressed ||
        (storage == Storage::kRemote && plan.files.size() >= 16)) {
      ranges.push_back({file, 0, records, true});
      continue;
    }
    for (uint64_t first = 0; first < records; first += block_records) {
      ranges.push_back({file, first, std::min(records, first + block_records), false});
    }
  }
  if (plan.shuffle_key) random.Shuffle(ranges);
  return ranges;
}

Span SpanOf(const Dataset& data, const ModelPlan& plan, FileRange range) {
  const File& file = data.files[range.file];
  Span span;
  span.file = file.infos[plan.files[range.file].version];
  if (range.whole) return span;
  if (plan.files[range.file].storage == Storage::kCompressed) {
    span.keep_from = range.first;
    span.keep_until = range.end;
  } else {
    span.first_record = range.first;
    span.begin = file.offsets[range.first];
    span.end = file.offsets[range.end];
  }
  return span;
}

// A rank has a range of the epoch's order to itself, and knows how many records that holds.
void PlanRange(const Dataset& data, const Steps& whole, const Steps& rest, Random& random,
               ModelPlan& plan) {
  const uint64_t taken = whole.total() - rest.total();
  const uint64_t done =
      whole.RecordsBelow(plan.rank + 1, taken) - whole.RecordsBelow(plan.rank, taken);
  plan.schedule.full_steps = rest.full;
  plan.schedule.tail = rest.TailOf(plan.rank);
  plan.schedule.lead = plan.shuffle_key ? done : 0;  // Only a shuffle has to be replayed.
  const uint64_t begin = whole.RecordsBelow(plan.rank, whole.total()) + done - plan.schedule.lead;
  const uint64_t end = whole.RecordsBelow(plan.rank + 1, whole.total());
  uint64_t before = 0;
  for (const FileRange& range : PlanRanges(data, plan, random)) {
    const uint64_t after = before + range.end - range.first;
    const uint64_t low = std::max(before, begin), high = std::min(after, end);
    if (low < high) {
      const uint64_t first = range.first + low - before;
      plan.spans.push_back(SpanOf(data, plan, {range.file, first, first + high - low, false}));
    }
    before = after;
  }
}

ModelPlan MakePlan(const Dataset& data, Random& random) {
  auto one_in = [&](uint64_t n) { return random.Below(n) == 0; };
  ModelPlan plan;
  const bool all_local = one_in(2), any_damage = one_in(2);
  plan.files.resize(1 + random.Below(data.files.size()));
  uint64_t records = 0;
  for (size_t file = 0; file < plan.files.size(); ++file) {
    if (!all_local) plan.files[file].storage = static_cast<Storage>(random.Below(3));
    if (any_damage && one_in(4)) plan.files[file].version = one_in(3) ? kBadHeader : kBadPayload;
    records += data.files[file].records();
  }
  plan.skip_damage = one_in(2);
  if (one_in(2)) plan.shuffle_key = random.Next();
  BatchSchedule& schedule = plan.schedule;
  schedule.batch_size = 1 + random.Below(one_in(2) ? 8 : one_in(2) ? 60 : 600);
  if (one_in(40)) schedule.batch_size = uint64_t{1} << 40;  // Far more than there is memory for.
  schedule.stride = one_in(2) ? 1 : 2 + random.Below(3);
  schedule.phase = random.Below(schedule.stride);

  const uint64_t ranks = one_in(2) ? 1 : 2 + random.Below(7);
  plan.rank = random.Below(ranks);
  const bool drop_remainder = one_in(3);
  const Steps whole = Steps::Of(records, schedule.batch_size, ranks, drop_remainder);
  const Steps rest = whole.After(one_in(2) ? 0 : random.Below(whole.total() + 1));
  if (all_local && one_in(2)) {
    PlanIndexed(data, whole, rest, plan);
    return plan;
  }

  if (ranks == 1 && !one_in(3)) {  // The records are not counted: a resume replays them.
    for (const FileRange& range : PlanRanges(data, plan, random)) {
      plan.spans.push_back(SpanOf(data, plan, range));
    }
    schedule.drop_remainder = drop_remainder;
    schedule.lead = rest.start;
    if (!plan.shuffle_key && schedule.stride == 1 && !drop_remainder && !one_in(4)) {  // A scan.
      schedule.batch_bytes = 1 + random.Below(uint64_t{1} << random.Below(18));
    }
  } else {
    PlanRange(data, whole, rest, random, plan);
  }
  // The planner uses 1 lane in plain order and 16 in a shuffle. The source promises an order for
  // any.
  const size_t lanes = one_in(3) ? 1 + random.Below(16) : plan.shuffle_key ? 16 : 1;
  plan.interleave = {lanes, 64 + random.Below(one_in(2) ? 500 : 20'000), random.Below(8)};
  plan.shuffle_bytes = 1 + random.Below(uint64_t{1} << (8 + random.Below(12)));
  plan.order = InterleavedOrder(data, plan);
  return plan;
}

// Running

std::shared_ptr<Source> MakeSource(const Dataset& data, const ModelPlan& plan, uint64_t read_ahead,
                                   bool may_map, PipeWriters& pipe_writers) {
  const Checks checks{.skip_damage = plan.skip_damage};
  if (plan.indexed) {
    std::vector<FileInfo> infos;
    std::vector<std::shared_ptr<const Index>> indexes;
    for (size_t file = 0; file < plan.files.size(); ++file) {
      infos.push_back(data.files[file].infos[plan.files[file].version]);
      indexes.push_back(data.files[file].index);
    }
    return std::make_shared<IndexedSource>(std::make_shared<FileTable>(infos, indexes, may_map),
                                           plan.schedule, plan.share, plan.shuffle_key, checks,
                                           data.pool);
  }
  std::vector<Span> spans = plan.spans;
  for (Span& span : spans) {
    const uint64_t file = span.file.number;
    if (plan.files[file].storage == Storage::kLocal) continue;
    const Bytes bytes = data.files[file].contents[plan.files[file].version].bytes();
    // A range is a whole page, part of one, or astride several.
    const uint64_t turn = plan.interleave.turn_bytes, page_sizes[] = {turn, 3 * turn, 1000};
    span.pipe = std::make_shared<Pipe>(data.pool, file, span.begin, read_ahead, false,
                                       page_sizes[file % 3]);
    pipe_writers.Add(
        span.pipe, {bytes.data + span.begin, std::min<size_t>(span.end, bytes.size) - span.begin});
  }
  auto sequential = std::make_unique<SequentialSource>(spans, plan.interleave, checks, data.pool);
  if (!plan.shuffle_key) return sequential;
  return std::make_shared<BlockShuffle>(std::move(sequential), plan.shuffle_bytes,
                                        *plan.shuffle_key, data.pool);
}

// What the source gives to one thread, with no pipeline.
Order ReadOnOneThread(const Dataset& data, const ModelPlan& plan) {
  PipeWriters pipe_writers;
  const auto source = MakeSource(data, plan, kUnbounded / 2, false, pipe_writers);
  pipe_writers.FillNow();
  Order order;
  for (Run run; source->Next(run); run.Clear()) {
    for (const Record& record : run.records) order.ids.push_back(IdOf(record.location()));
    try {
      if (run.error) std::rethrow_exception(run.error);
    } catch (const Damaged& damaged) {
      order.error = IdOf(damaged.where);
    }
  }
  return order;
}

// The model has no block shuffle, so its order comes from one thread. It must hold the model's
// records, less those that an error has left in the piles.
Order ShuffledOrder(const Dataset& data, const ModelPlan& plan) {
  const Order order = ReadOnOneThread(data, plan);
  std::vector<int64_t> given = order.ids, all = plan.order.ids;
  std::sort(given.begin(), given.end());
  std::sort(all.begin(), all.end());
  CHECK(order.error == plan.order.error);
  CHECK(order.error ? std::includes(all.begin(), all.end(), given.begin(), given.end())
                    : given == all);
  return order;
}

std::vector<int64_t> IdsOf(const Skipped& skipped) {
  std::vector<int64_t> ids;
  for (const Damaged& damaged : skipped.damage) ids.push_back(IdOf(damaged.where));
  return ids;
}

ModelBatch Describe(const Delivery& delivery) {
  const Batch& batch = delivery.batch;
  auto at = [&](size_t array, int64_t i) {
    return Load<int64_t>(batch.arrays[array].buffer.data() + 8 * i);
  };
  ModelBatch found{delivery.step, {}, IdsOf(batch.skipped), delivery.last};
  for (int64_t row = 0; row < static_cast<int64_t>(batch.rows); ++row) {
    const int64_t id = found.ids.emplace_back(at(0, row));
    CHECK(at(2, row + 1) - at(2, row) == CopiesOf(id));
    for (int64_t i = at(2, row); i < at(2, row + 1); ++i) CHECK(at(1, i) == id);
    for (int64_t i = 0; i < kPaddedLength; ++i) {
      CHECK(at(3, row * kPaddedLength + i) == (i < CopiesOf(id) ? id : 0));
    }
  }
  return found;
}

// Returns false if the pipeline was stopped first.
bool Drain(Pipeline& pipeline, Clock::duration timeout, ModelEpoch& found) {
  try {
    for (Delivery delivery;;) {
      const auto outcome = pipeline.Next(delivery, timeout);
      if (outcome == Pipeline::Outcome::kStopped) return false;
      if (outcome == Pipeline::Outcome::kEnd) break;
      if (outcome == Pipeline::Outcome::kBatch) found.batches.push_back(Describe(delivery));
    }
    found.skipped_in_remainder = IdsOf(pipeline.TakeSkippedInRemainder());
  } catch (const Damaged& damaged) {
    found.error = IdOf(damaged.where);
  }
  return true;
}

void RunOnce(const Dataset& data, Random random) {
  auto one_in = [&](uint64_t n) { return random.Below(n) == 0; };
  ModelPlan plan = MakePlan(data, random);
  if (!plan.indexed && plan.shuffle_key) plan.order = ShuffledOrder(data, plan);
  const ModelEpoch expected = ExpectedEpoch(data, plan);

  const bool piped = std::any_of(plan.files.begin(), plan.files.end(),
                                 [](const auto& file) { return file.storage != Storage::kLocal; });
  PipelineOptions options;
  options.schedule = plan.schedule;
  options.skip_policy.damage = plan.skip_damage;
  options.caller_helps = !piped && one_in(2);
  options.workers = static_cast<unsigned>(random.Below(6)) + !options.caller_helps;
  options.prefetch_bytes = uint64_t{1} << random.Below(24);
  options.starts_early = one_in(3);

  PipeWriters pipe_writers;  // Joined after the pipeline has closed their pipes.
  const uint64_t read_ahead = 1 + random.Below(9000);
  const auto schema = one_in(3) ? data.costly_schema : data.schema;
  Pipeline pipeline(MakeSource(data, plan, read_ahead, one_in(2), pipe_writers), schema, options,
                    data.pool);
  // Just `lanes` of them is the least that the source allows.
  const size_t extra_pipe_writers = one_in(2) ? plan.interleave.pipes_ahead : 0;
  pipe_writers.Start(plan.interleave.lanes + extra_pipe_writers, 100 + random.Below(3000));
  const bool interrupted = one_in(6);
  std::thread stopper([&, delay = random.Below(5000)] {
    std::this_thread::sleep_for(std::chrono::microseconds(delay));
    CHECK(pipeline.progress().records <= plan.order.ids.size());
    if (interrupted) pipeline.Stop();
  });
  // With the long timeout, a wake-up that is lost counts as a deadlock.
  const auto timeout = std::chrono::milliseconds(one_in(2) ? 1 : 2000 * kSecondsForDeadlock);
  ModelEpoch found;
  const bool ended = Drain(pipeline, timeout, found);
  stopper.join();

  CHECK(found.batches.size() <= expected.batches.size());
  CHECK(std::equal(found.batches.begin(), found.batches.end(), expected.batches.begin()));
  CHECK(ended || interrupted);
  if (ended)
    CHECK(found.batches.size() == expected.batches.size() && found.error == expected.error);
  if (!interrupted) CHECK(found.skipped_in_remainder == expected.skipped_in_remainder);
}

// Saved states depend on this order, with damaged records in it too.
void TestBlockShuffleIsFrozen(const Dataset& data) {
  ModelPlan plan;
  plan.files.resize(data.files.size(), {Storage::kLocal, kBadPayload});
  for (const File& file : data.files) plan.spans.emplace_back().file = file.infos[kBadPayload];
  plan.spans.resize(20);
  plan.skip_damage = true;
  plan.interleave = {16, 300, 0};
  plan.shuffle_key = 1;
  plan.shuffle_bytes = 20'000;
  uint64_t digest = 0;
  for (const int64_t id : ReadOnOneThread(data, plan).ids) {
    digest = Random(digest + static_cast<uint64_t>(id)).Next();
  }
  CHECK(digest == 0x7eb8e998a00c615b);
}

// A pipe's bytes are lent, not copied, once their page is finished, and they outlive the pipe.
void TestPageSpans(const Dataset& data) {
  const Bytes text = Bytes::Of(std::string_view("0123456789"));
  Pipe pipe(data.pool, 0, 100, 1 << 20, false, 4);
  auto is_lent = [&](uint64_t begin, uint64_t end) {
    const auto one = pipe.Take(begin, end).Join(*data.pool);
    const Bytes joined{one.buffer.data() + (begin - one.begin), one.end - begin};
    CHECK(joined.text() == text.text().substr(begin - 100, end - begin));
    return one.buffer.data() == pipe.Take(begin, end).Join(*data.pool).buffer.data();
  };
  CHECK(pipe.Push({text.data, 3}) && pipe.Push({text.data + 3, 7}));
  CHECK(is_lent(100, 104) && is_lent(105, 107) && !is_lent(103, 105) && !is_lent(108, 110));
  pipe.End(Pipe::Ending::kClean);
  CHECK(is_lent(108, 110));

  PageSpan kept = pipe.Take(101, 200);
  pipe.Release(105);
  CHECK(pipe.Take(100, 110).begin() == 104);
  pipe.Close();
  CHECK(pipe.Take(100, 110).empty());
  uint8_t read[9];
  kept.Read(101, sizeof read, read);
  CHECK((Bytes{read, sizeof read}.text() == "123456789"));
}

// A pipe that is cut inside a large record closes its lane at that record's header, many turns
// before its bytes end. The next span must open just then, however many threads are under way.
void TestCutPipesOpenTheNextSpanInTurn(const Dataset& data) {
  constexpr uint64_t kTurnBytes = 200, kCutRecord = 10, kSpans = 12;
  const File& file = data.files[6];
  const Bytes cut{file.contents[kSound].bytes().data, file.offsets[kCutRecord + 1] - 5};
  CHECK(cut.size - file.offsets[kCutRecord] > 10 * kTurnBytes);

  // With the cut record as the last one kept, the model closes each lane in the same turn.
  ModelPlan plan;
  plan.files.resize(data.files.size(), {Storage::kCompressed, kSound});
  plan.interleave = {3, kTurnBytes, 0};
  plan.spans.assign(kSpans, SpanOf(data, plan, {6, 0, kCutRecord + 1, false}));
  const Order expected = InterleavedOrder(data, plan);

  PipeWriters pipe_writers;
  for (Span& span : plan.spans) {
    span.keep_until = kUnbounded;
    span.pipe = std::make_shared<Pipe>(data.pool, 6, 0, 1 << 20);
    pipe_writers.Add(span.pipe, cut);
  }
  pipe_writers.FillNow();
  SequentialSource source(plan.spans, plan.interleave, {.skip_damage = true}, data.pool);
  std::vector<int64_t> found(expected.ids.size());
  std::vector<std::thread> threads;
  while (threads.size() < 4) {
    threads.emplace_back([&] {
      for (Run run; source.Next(run); run.Clear()) {
        for (const Record& record : run.records) {
          CHECK(record.damaged == (record.number == kCutRecord));
          found.at(run.ordinal++) = IdOf(record.location());
        }
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(found == expected.ids);
}

char round_note[64];

// Says which round to run again.
void OnAbortOrAlarm(int number) {
  [[maybe_unused]] const auto written = write(2, round_note, std::strlen(round_note));
  signal(number, SIG_DFL);
  raise(number);
}

}  // namespace
}  // namespace fastrec

int main(int count, char** arguments) {
  using namespace fastrec;
  const int rounds = count > 1 ? std::atoi(arguments[1]) : 2500;
  const int first = count > 2 ? std::atoi(arguments[2]) : 0;
  const Dataset data;
  TestBlockShuffleIsFrozen(data);
  TestPageSpans(data);
  for (int i = 0; i < 50; ++i) TestCutPipesOpenTheNextSpanInTurn(data);
  signal(SIGABRT, OnAbortOrAlarm);
  signal(SIGALRM, OnAbortOrAlarm);
  for (int round = first; round < first + rounds; ++round) {
    std::snprintf(round_note, sizeof round_note, "round %d failed or hung\n", round);
    alarm(kSecondsForDeadlock);
    RunOnce(data, Random(static_cast<uint64_t>(round)));
  }
  std::printf("pipeline: %d configurations ok\n", rounds);
}
