// Best fit and mixing against plain references, and the threaded pipeline over consecutive plans,
// for ThreadSanitizer.
#include <numeric>

#include "base/random.h"
#include "pipeline/pipeline.h"
#include "pipeline_model.h"
#include "plan/best_fit.h"
#include "plan/mixing.h"
#include "plan/packing.h"
#include "plan/planned_source.h"

namespace fastrec {
namespace {

void TestBestFit(Random random) {
  const auto row_length = static_cast<uint32_t>(1 + random.Below(2u << random.Below(17)));
  BestFit fit(row_length);
  for (int use = 0; use < 2; ++use) {
    std::vector<uint32_t> lengths(random.Below(80)), order(lengths.size());
    for (uint32_t& length : lengths) length = static_cast<uint32_t>(random.Below(row_length + 1));
    std::iota(order.begin(), order.end(), 0u);
    std::ranges::stable_sort(order, std::greater(), [&](uint32_t i) { return lengths[i]; });
    const uint32_t count = fit.Pack(lengths);
    std::vector<std::pair<uint32_t, uint32_t>> rows;  // Room and number. The last used wins a tie.
    for (const uint32_t i : order) {
      auto best = rows.end();
      for (auto row = rows.begin(); row != rows.end(); ++row) {
        if (row->first >= lengths[i] && (best == rows.end() || row->first <= best->first)) {
          best = row;
        }
      }
      std::pair row(row_length, static_cast<uint32_t>(rows.size()));
      if (best != rows.end()) row = *best, rows.erase(best);
      rows.emplace_back(row.first - lengths[i], row.second);
      CHECK(fit.rows()[i] == row.second);
    }
    CHECK(count == rows.size());
  }
}

void TestMixing(Random random) {
  std::vector<uint64_t> weights(1 + random.Below(9));
  for (uint64_t& weight : weights) weight = random.Below(uint64_t{1} << random.Below(40));
  ++weights[random.Below(weights.size())];
  const Mixing mixing(weights);
  const uint64_t size = 1 + random.Below(30), first = random.Below(uint64_t{1} << random.Below(50));
  const uint64_t batches[] = {first, first + size, first + 5 * size};
  const Mixing::Dealt dealt = mixing.Deal(batches, size);
  std::vector<size_t> used(weights.size());
  for (uint64_t i = 0; i < 3 * size; ++i) {
    const uint32_t source = dealt.sources.at(i);
    const uint64_t row = batches[i / size] + i % size;
    const uint64_t own_row = dealt.own_rows[source].at(used[source]++);
    CHECK(weights[source] != 0 && mixing.RowOf(source, own_row) == row);
    CHECK(mixing.RowsFrom(source, row) == own_row &&
          mixing.RowsFrom(source, row + 1) == own_row + 1);
  }
}

// One epoch of the files from `begin` up to `end`. On lanes, each round has two files.
struct Epoch {
  Epoch(const Dataset& data, uint32_t source, size_t begin, size_t end, uint32_t row_length,
        Random& random) {
    for (size_t file = 0; file < begin; ++file) origin.first_record += data.files[file].records();
    std::vector<uint64_t> rounds{0};
    std::vector<RangeReader::Extent> extents;
    std::vector<Span> spans[3];
    for (size_t file = begin; file < end; ++file) {
      const uint64_t first = ids.size(), records = data.files[file].records();
      if (records == 0) continue;
      for (uint64_t record = 0; record < records; ++record) {
        lengths.push_back(
            static_cast<uint32_t>(CopiesOf(ids.emplace_back(IdOf({file, record, 0})))));
      }
      spans[file % 3].emplace_back().file = data.files[file].infos[kSound];
      extents.push_back({first, file % 3, file, 0, records - 1, 0});
      if (file + 1 == end || (source == 1 && file % 2 == 0)) rounds.push_back(ids.size());
    }
    for (auto& each : extents) each.expiry = rounds[PartAt(rounds, each.first_number) + 1];
    origin.source = source;
    if (source == 1) {
      std::vector<std::shared_ptr<Source>> lanes;
      for (const auto& its : spans) {
        const Interleave interleave{1, 64 + random.Below(3000), 0};
        lanes.push_back(std::make_shared<SequentialSource>(its, interleave, Checks{}, data.pool));
      }
      origin.range = std::make_shared<RangeReader>(lanes, extents, random.Below(40'000));
    }
    if (source == 2) OpenBuffer(data, begin, end, random);
    const Range all[] = {{0, ids.size()}};
    const auto order = std::make_shared<EpochOrder>(all, rounds, random.Next());
    if (row_length == 0) {
      layout = std::make_unique<Layout>(order);
    } else if (random.Below(2)) {
      layout = std::make_unique<SplitPacking>(order, lengths, row_length);
    } else {
      layout = std::make_unique<WholePacking>(order, lengths, row_length);
    }
  }

  ~Epoch() {
    if (origin.buffer) origin.buffer->Close();
    for (std::thread& loader : loaders) loader.join();
  }

  // Its rounds are not those of the order, so that some are let go and loaded again. Every other
  // file is left to the loaders.
  void OpenBuffer(const Dataset& data, size_t begin, size_t end, Random& random) {
    std::vector<RoundBuffer::File> files;
    uint64_t rounds = 0;
    for (size_t number = begin; number < end; ++number) {
      const File& file = data.files[number];
      const uint64_t each = 1 + random.Below(40);
      FileInfo info = file.infos[kSound];
      if (number % 2) info.path.clear();
      files.push_back({info, file.index, file.records(), info.size, rounds, each});
      rounds += (file.records() + each - 1) / each;
    }
    std::vector<uint64_t> order(rounds);
    std::iota(order.begin(), order.end(), 0);
    origin.buffer =
        std::make_shared<RoundBuffer>(files, order, std::vector{0 * rounds, rounds / 3, rounds},
                                      random.Below(2), Checks{}, data.pool);
    for (int thread = 0; thread < 2; ++thread) {
      loaders.emplace_back([&data, buffer = origin.buffer, indexed = thread == 0] {
        while (const auto slot = buffer->NextToLoad()) {
          const File& file = data.files[slot->round.extent().file];
          std::vector<uint8_t> bytes(file.infos[kSound].size);
          LocalFile(file.infos[kSound]).Read(0, bytes.size(), bytes.data());
          slot->round.Begin(indexed ? file.index : nullptr, 0, 0, *data.pool);
          for (size_t at = 0; slot->round.wants_more() && at < bytes.size();) {
            at += slot->round.Feed({&bytes[at], std::min<size_t>(999, bytes.size() - at)},
                                   *data.pool);
          }
          if (slot->round.wants_more()) slot->round.End(false);
          buffer->Finish(*slot, nullptr);
        }
      });
    }
  }

  // Adds what the row must hold: its record's id, or if packed its items and their padding.
  void Expect(uint64_t row, uint32_t row_length, std::vector<int64_t>& values) const {
    const RowRecords taken = layout->Take({&row, 1});
    if (row_length == 0) return values.push_back(ids[taken.numbers[0]]);
    const size_t end = values.size() + row_length;
    for (size_t i = 0; i < taken.numbers.size(); ++i) {
      values.insert(values.end(), taken.segments[i].count, ids[taken.numbers[i]]);
    }
    CHECK(values.size() <= end);
    values.resize(end);
  }

  std::vector<int64_t> ids;  // By number, as the lengths are.
  std::vector<uint32_t> lengths;
  Plan::Origin origin;
  std::vector<std::thread> loaders;
  std::unique_ptr<Layout> layout;
};

// Mixes a source that is read by number, one in a range and one in a buffer, until any has too few
// rows for the next plan.
void TestPlans(const Dataset& data, Random random) {
  const auto row_length = static_cast<uint32_t>(random.Below(2) * (4 + random.Below(12)));
  const Epoch epochs[] = {{data, 0, 0, 6, row_length, random},
                          {data, 1, 7, 20, row_length, random},
                          {data, 2, 7, 20, row_length, random}};
  const std::vector columns{data.schema->columns[row_length ? 1 : 0]};
  const auto schema = std::make_shared<Schema>(columns, false, kLargestRecord,
                                               std::vector<size_t>(row_length ? 1 : 0));
  std::vector<FileInfo> infos;
  std::vector<std::shared_ptr<const Index>> indexes;
  for (const File& file : data.files) infos.push_back(file.infos[kSound]);
  for (const File& file : data.files) indexes.push_back(file.index);
  const auto files = std::make_shared<FileTable>(infos, indexes, random.Below(2) == 0);

  const Mixing mixing(std::vector{1 + random.Below(3), 3 + random.Below(5), 1 + random.Below(5)});
  const uint64_t size = 1 + random.Below(8), ranks = 1 + random.Below(2);
  for (uint64_t next = size * random.Below(ranks);;) {
    std::vector<uint64_t> batches(1 + random.Below(12)), step_rows{0};
    for (uint64_t& first : batches) {
      first = std::exchange(next, next + size * ranks);
      step_rows.push_back(step_rows.back() + size);
    }
    const Mixing::Dealt dealt = mixing.Deal(batches, size);
    std::vector<Plan::Part> parts;
    for (const Epoch& epoch : epochs) {
      if (mixing.RowsFrom(epoch.origin.source, next) > epoch.layout->size()) return;
      const auto& rows = dealt.own_rows[epoch.origin.source];
      if (!rows.empty()) parts.push_back({epoch.origin, *epoch.layout, rows});
    }
    std::vector<int64_t> expected, found;
    for (size_t used[3] = {}; const uint32_t source : dealt.sources) {
      epochs[source].Expect(dealt.own_rows[source][used[source]++], row_length, expected);
    }
    const auto plan = std::make_shared<const Plan>(std::vector<Plan::Decoding>{{schema, {}}}, parts,
                                                   dealt.sources, step_rows, row_length);
    PipelineOptions options;
    options.schedule = ScheduleOf(plan);
    options.labels.plan = plan;
    options.workers = 2 + static_cast<unsigned>(random.Below(3));
    options.prefetch_bytes = uint64_t{1} << random.Below(20);
    Pipeline pipeline(std::make_shared<PlannedSource>(files, plan, data.pool), schema, options,
                      data.pool);
    const bool stops = random.Below(25) == 0;
    std::thread stopper([&, delay = random.Below(1000)] {
      if (!stops) return;
      std::this_thread::sleep_for(std::chrono::microseconds(delay));
      pipeline.Stop();
    });
    for (Delivery out; pipeline.Next(out, std::chrono::hours(1)) == Pipeline::Outcome::kBatch;) {
      for (uint64_t i = 0; i < size * std::max(row_length, 1u); ++i) {
        found.push_back(Load<int64_t>(out.batch.arrays[0].buffer.data() + 8 * i));
      }
    }
    stopper.join();
    if (stops && found.size() < expected.size()) expected.resize(found.size());
    CHECK(found == expected);
    if (stops) return;
  }
}

}  // namespace
}  // namespace fastrec

int main() {
  using namespace fastrec;
  alarm(300);  // For a deadlock.
  const Dataset data;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    TestBestFit(Random(seed));
    TestMixing(Random(seed));
    if (seed < 60) TestPlans(data, Random(seed));
  }
  std::puts("plans: ok");
}
