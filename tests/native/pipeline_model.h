// Test files, and a model with no threads and no I/O of the batches that a plan makes of them.
#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <numeric>

#include "batch/schema.h"
#include "proto/encoder.h"
#include "source/indexed_source.h"
#include "source/sequential_source.h"
#include "support.h"

namespace fastrec {

// The files

// A record holds its id, and a list of copies of it. A few are large enough to be framed by their
// headers alone, and in the last file a few are so large that an indexed run holds at most two.
inline constexpr int64_t kIdsPerFile = 1000;
inline int64_t IdOf(Location where) {
  return static_cast<int64_t>(where.file) * kIdsPerFile + static_cast<int64_t>(where.record);
}
inline int64_t CopiesOf(int64_t id) {
  if (id >= 20'500 && id < 20'505) return 35'000;
  return id >= 6010 && id < 6013 ? 17'000 : id % 5;
}
inline constexpr int64_t kPaddedLength = 3;

// Each file exists three times: sound, and with a bit flipped in its middle record.
enum Version { kSound, kBadPayload, kBadHeader };

struct File {
  File(uint64_t number, uint64_t count, Pool& pool) {
    for (uint64_t record = 0; record < count; ++record) {
      const int64_t id = IdOf({number, record, 0});
      const std::vector<int64_t> copies(static_cast<size_t>(CopiesOf(id)), id);
      const int64_t one[] = {0, 1}, many[] = {0, CopiesOf(id)};
      const EncoderColumn columns[] = {{"id", Kind::kInt64, {&id, 1}, {}, {}, one, {}, {}},
                                       {"copies", Kind::kInt64, copies, {}, {}, many, {}, {}}};
      EncodeRecords(columns, 1, pool, contents[kSound]);
      offsets.push_back(contents[kSound].size());
    }
    for (const Version version : {kBadPayload, kBadHeader}) {
      uint8_t* copy = contents[version].Extend(pool, offsets.back());
      Copy(copy, contents[kSound].bytes());
      if (count != 0) copy[offsets[middle()] + (version == kBadPayload ? kHeaderBytes : 1)] ^= 1;
    }
    for (size_t i = 0; i < 3; ++i) {
      infos[i] = on_disk[i].Fill(contents[i].bytes(), number);
      // These turn warm while some pass is reading them.
      if (number % 2 == 1) infos[i].mapping = std::make_shared<Mapping>(infos[i].size);
    }
    index = std::make_shared<Index>(Index::Build(offsets, {}, {}));
  }

  uint64_t records() const { return offsets.size() - 1; }
  uint64_t middle() const { return records() / 2; }

  std::vector<uint64_t> offsets{0};
  std::shared_ptr<const Index> index;
  GrowingBuffer contents[3];  // These are by Version.
  TemporaryFile on_disk[3];
  FileInfo infos[3];
};

struct Dataset {
  Dataset() {
    for (const unsigned records : {300u, 0u,  1u,   170u, 64u, 2u,   30u, 250u, 99u,  7u,  128u,
                                   0u,   41u, 200u, 13u,  90u, 150u, 3u,  77u,  110u, 900u}) {
      files.emplace_back(files.size(), records, *pool);
    }
    std::vector<Column> columns(3);
    columns[0].key = "id";
    columns[1].key = "copies";
    columns[1].shape = {-1};
    columns[1].free = true;
    columns[2] = columns[1];
    columns[2].cell = {true, kPaddedLength, true};
    schema = std::make_shared<Schema>(columns, false, kLargestRecord);
    const auto shared = std::make_shared<Schema>(columns, false, kLargestRecord);
    shared->piece_rows = 2;
    costly_schema = shared;
  }

  std::shared_ptr<Pool> pool = std::make_shared<Pool>();
  std::deque<File> files;
  std::shared_ptr<const Schema> schema;
  std::shared_ptr<const Schema> costly_schema;  // Threads share its runs, as they do for images.
};

// The plan

// How the Python layer deals an epoch's records to steps and ranks, from the position `start` on.
struct Steps {
  uint64_t start, batch_size, ranks, full;
  std::vector<uint64_t> tail;  // The records, over all ranks, of each shorter step.

  static Steps Of(uint64_t records, uint64_t batch_size, uint64_t ranks, bool drop_remainder) {
    const uint64_t step = batch_size * ranks, rest = records % step;
    Steps steps{0, batch_size, ranks, records / step, {}};
    if (drop_remainder || rest == 0) return steps;
    if (rest >= ranks) {
      steps.tail = {rest};
    } else if (steps.full != 0 && batch_size != 1) {  // Too few to go round: even out two steps.
      --steps.full;
      steps.tail = {(step + rest + 1) / 2, (step + rest) / 2};
    }
    return steps;
  }

  uint64_t total() const { return full + tail.size(); }
  uint64_t SizeOf(uint64_t step) const {
    return step < full ? batch_size * ranks : tail[step - full];
  }

  // Of a step of this size, the records that the ranks below `rank` get.
  uint64_t Below(uint64_t size, uint64_t rank) const {
    return size / ranks * rank + std::min(rank, size % ranks);
  }
  uint64_t RecordsBelow(uint64_t rank, uint64_t steps) const {
    uint64_t records = 0;
    for (uint64_t step = 0; step < steps; ++step) records += Below(SizeOf(step), rank);
    return records;
  }
  uint64_t PositionAfter(uint64_t steps) const { return start + RecordsBelow(ranks, steps); }

  Steps After(uint64_t steps) const {
    Steps rest{PositionAfter(steps), batch_size, ranks, full - std::min(full, steps), {}};
    for (uint64_t step = std::max(full, steps); step < total(); ++step) {
      rest.tail.push_back(SizeOf(step));
    }
    return rest;
  }
  std::vector<uint64_t> TailOf(uint64_t rank) const {
    std::vector<uint64_t> sizes;
    for (const uint64_t size : tail) sizes.push_back(Below(size, rank + 1) - Below(size, rank));
    return sizes;
  }
};

// Both of the last two come through pipes, but a compressed file only from its start.
enum class Storage { kLocal, kRemote, kCompressed };

// The records of a file from `first` up to `end`. A `whole` one's span has no bounds.
struct FileRange {
  size_t file;
  uint64_t first, end;
  bool whole;
};

// The records that a source gives, and the one whose damaged framing then ends it, if any.
struct Order {
  std::vector<int64_t> ids;
  std::optional<int64_t> error;
};

struct ModelPlan {
  struct FileUse {
    Storage storage = Storage::kLocal;
    Version version = kSound;
  };
  std::vector<FileUse> files;  // The first so many of the dataset.
  bool skip_damage = false;
  std::optional<uint64_t> shuffle_key;
  uint64_t rank = 0;
  BatchSchedule schedule;

  bool indexed = false;
  Share share;  // If indexed; otherwise the next three.
  std::vector<Span> spans;
  Interleave interleave;
  uint64_t shuffle_bytes = 0;

  Order order;
};

// The model

// The rank's part of each step from `first_step` on, where ranks share one order.
inline Order DealtOrder(const Dataset& data, const ModelPlan& plan, const Steps& steps,
                        uint64_t first_step) {
  std::vector<int64_t> ids;
  for (size_t file = 0; file < plan.files.size(); ++file) {
    for (uint64_t i = 0; i < data.files[file].records(); ++i) ids.push_back(IdOf({file, i, 0}));
  }
  std::vector<uint64_t> numbers(ids.size());
  std::iota(numbers.begin(), numbers.end(), uint64_t{0});
  if (plan.shuffle_key) Permutation(ids.size(), *plan.shuffle_key).Apply(numbers);
  Order order;
  for (uint64_t step = 0, position = 0; step < steps.total(); position += steps.SizeOf(step++)) {
    if (step < first_step) continue;
    const uint64_t size = steps.SizeOf(step);
    for (uint64_t i = steps.Below(size, plan.rank); i < steps.Below(size, plan.rank + 1); ++i) {
      order.ids.push_back(ids[numbers[position + i]]);
    }
  }
  return order;
}

// Lanes take turns, each giving the records that start in its next `turn_bytes`.
inline Order InterleavedOrder(const Dataset& data, const ModelPlan& plan) {
  struct Lane {
    const Span* span;
    uint64_t record, offset;
  };
  Order order;
  std::deque<Lane> lanes;
  for (auto unopened = plan.spans.begin(); unopened != plan.spans.end() || !lanes.empty();) {
    if (lanes.size() < plan.interleave.lanes && unopened != plan.spans.end()) {
      lanes.push_front({&*unopened, unopened->first_record, unopened->begin});
      ++unopened;
    }
    Lane lane = lanes.front();
    lanes.pop_front();
    const Span& span = *lane.span;
    const File& file = data.files[span.file.number];
    const ModelPlan::FileUse use = plan.files[span.file.number];
    lane.offset = std::min(span.end, lane.offset + plan.interleave.turn_bytes);
    const uint64_t stop = std::min(file.records(), span.keep_until);
    for (; lane.record < stop && file.offsets[lane.record] < lane.offset; ++lane.record) {
      const int64_t id = IdOf({span.file.number, lane.record, 0});
      if (use.version == kBadHeader && lane.record == file.middle() && !plan.skip_damage) {
        order.error = id;
        return order;
      }
      if (lane.record >= span.keep_from) order.ids.push_back(id);
    }
    // A local file's size is known, but a pipe's end shows only in a turn that goes past it.
    const uint64_t end = std::min(span.end, span.file.size + (use.storage != Storage::kLocal));
    if (lane.offset < end && lane.record < span.keep_until) lanes.push_back(lane);
  }
  return order;
}

struct ModelBatch {
  uint64_t step;
  std::vector<int64_t> ids, skipped;
  bool last;

  bool operator==(const ModelBatch&) const = default;
};

struct ModelEpoch {
  std::vector<ModelBatch> batches;
  std::vector<int64_t> skipped_in_remainder;
  std::optional<int64_t> error;  // The damaged record that ends it.
};

// How many of the ids from `at` on fit the schedule's bytes, both as records and as dense rows. A
// step that the bytes end is known to be over only once the next record has been seen.
inline uint64_t SizeByBytes(const Dataset& data, const ModelPlan& plan, uint64_t at) {
  const BatchSchedule& schedule = plan.schedule;
  const uint64_t most =
      std::clamp<uint64_t>(schedule.batch_bytes / sizeof(int64_t), 1, schedule.batch_size);
  for (uint64_t size = 0, bytes = 0; size < most && at + size < plan.order.ids.size(); ++size) {
    const auto id = static_cast<size_t>(plan.order.ids[at + size]);
    const std::vector<uint64_t>& offsets = data.files[id / kIdsPerFile].offsets;
    bytes += offsets[id % kIdsPerFile + 1] - offsets[id % kIdsPerFile];
    if (bytes > schedule.batch_bytes && size != 0) return size;
  }
  return most;
}

// Cuts the plan's order into steps. Damage counts only in steps that the schedule owns.
inline ModelEpoch ExpectedEpoch(const Dataset& data, const ModelPlan& plan) {
  auto is_damaged = [&](int64_t id) {
    const auto file = static_cast<size_t>(id / kIdsPerFile);
    return plan.files[file].version != kSound && id == IdOf({file, data.files[file].middle(), 0});
  };
  const BatchSchedule& schedule = plan.schedule;
  const std::vector<int64_t>& ids = plan.order.ids;
  ModelEpoch epoch;
  uint64_t steps = 0;
  for (uint64_t step = 0, at = schedule.lead; at < ids.size(); ++step) {
    uint64_t size = step < schedule.full_steps ? schedule.batch_size
                                               : schedule.tail.at(step - schedule.full_steps);
    if (schedule.batch_bytes != 0) size = SizeByBytes(data, plan, at);
    const bool dropped = at + size > ids.size() && (schedule.drop_remainder || plan.order.error);
    steps += !dropped;
    ModelBatch batch{step, {}, {}, false};
    for (const uint64_t end = std::min<uint64_t>(at + size, ids.size()); at < end; ++at) {
      (is_damaged(ids[at]) ? batch.skipped : batch.ids).push_back(ids[at]);
    }
    if (step % schedule.stride != schedule.phase) continue;
    if (!batch.skipped.empty() && !plan.skip_damage) {
      epoch.error = batch.skipped.front();
      return epoch;
    }
    if (dropped) {
      epoch.skipped_in_remainder = batch.skipped;
    } else {
      epoch.batches.push_back(batch);
    }
  }
  epoch.error = plan.order.error;
  if (!epoch.error && !epoch.batches.empty()) {
    epoch.batches.back().last = epoch.batches.back().step + 1 == steps;
  }
  return epoch;
}

}  // namespace fastrec
