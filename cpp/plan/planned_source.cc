#include "plan/planned_source.h"

#include "simd/kernels.h"

namespace fastrec {
namespace {

// How far requests for remote records run ahead, which hides their latency.
constexpr uint64_t kRemoteBytesAhead = 96 << 20, kMostRemoteRunsAhead = 64;

}  // namespace

BatchSchedule ScheduleOf(const std::shared_ptr<const Plan>& plan) {
  BatchSchedule schedule;
  schedule.full_steps = plan->step_entries.size() - 1;
  schedule.begins = {plan, &plan->step_entries};
  return schedule;
}

PlannedSource::PlannedSource(std::shared_ptr<FileTable> files, std::shared_ptr<const Plan> plan,
                             std::shared_ptr<Pool> pool)
    : IndexedSource(std::move(files), ScheduleOf(plan), {}, std::nullopt, {}, std::move(pool)),
      plan_(std::move(plan)) {}

std::vector<uint64_t> PlannedSource::Numbers(uint64_t first, uint64_t count) const {
  const auto wanted = std::span(plan_->records).subspan(first, count);
  return {wanted.begin(), wanted.end()};
}

void PlannedSource::Fetch(Located& located, Located::Part part, uint64_t turn_number, Run& run) {
  const size_t count = part.end - part.begin;
  if (!plan_->has_ranges && !plan_->has_buffers) {
    AskRemote(located, part);
    IndexedSource::Fetch(located, part, turn_number, run);
    fetched_ += count;
    return;
  }
  const auto records = std::span(located.records).subspan(part.begin, count);
  auto at_once = [&] {
    const Buffered buffered = FindBuffered(records, run.ordinal, turn_number);
    AskRemote(located, part);
    auto goes_by_number = [&](size_t at) {
      return !buffered.rounds[at] && !plan_->OriginOf(run.ordinal + at).range;
    };
    Located rest;
    for (size_t at = 0; at < count; ++at) {
      if (goes_by_number(at)) rest.records.push_back(records[at]);
    }
    if (!rest.records.empty()) {
      rest.runs.push_back({0, rest.records.size(), FileTable::BytesToRead(rest.records)});
      IndexedSource::Fetch(rest, rest.runs[0], turn_number, run);
      for (size_t at = 0, next = 0; at < count; ++at) {
        if (goes_by_number(at)) records[at] = run.records[next++];
      }
    }
    CopyBuffered(buffered, records, run);
  };
  WithRanges(run, count, turn_number, at_once, [&](size_t at) {
    const uint64_t entry = run.ordinal + at;
    records[at] = plan_->OriginOf(entry).range->Fetch(plan_->numbers[entry], records[at].location(),
                                                      plan_->floors[entry], *pool_, run);
  });
  run.records.assign(records.begin(), records.end());
}

// A lookup's first run asks for those up to some distance, and each later one for the next.
void PlannedSource::AskRemote(const Located& located, Located::Part part) const {
  if (!files_->has_remote()) return;
  const auto& runs = located.runs;
  const uint64_t run_bytes = std::max<uint64_t>(runs[0].bytes, 1);
  const size_t ahead = std::clamp<uint64_t>(kRemoteBytesAhead / run_bytes, 2, kMostRemoteRunsAhead);
  const auto own = static_cast<size_t>(
      std::ranges::lower_bound(runs, part.begin, {}, &Located::Part::begin) - runs.begin());
  const size_t first = own == 0 ? 0 : own + ahead, last = std::min(own + ahead, runs.size() - 1);
  if (first > last) return;
  const size_t begin = runs[first].begin;
  files_->AskRemote(std::span(located.records).subspan(begin, runs[last].end - begin));
}

PlannedSource::Buffered PlannedSource::FindBuffered(std::span<const Record> records,
                                                    uint64_t ordinal, uint64_t turn_number) {
  Buffered buffered;
  std::vector<std::pair<RoundBuffer*, size_t>> owners;  // With the end of each one's slots.
  {
    const Turnstile::Turn turn(finding_, turn_number);
    buffered.rounds.resize(records.size());
    const Plan::Origin* const origins = plan_->origins.data();
    std::vector<bool> is_met(plan_->origins.size());
    for (size_t first = 0; plan_->has_buffers && first < records.size(); ++first) {
      const Plan::Origin* const origin = &plan_->OriginOf(ordinal + first);
      if (!origin->buffer || is_met[size_t(origin - origins)]) continue;
      is_met[size_t(origin - origins)] = true;
      if (origin != origins && origin[-1].source == origin->source) origin[-1].buffer->Release();
      RoundBuffer::Finder finder(*origin->buffer, buffered.slots);
      for (size_t at = first; at < records.size(); ++at) {
        if (&plan_->OriginOf(ordinal + at) != origin) continue;
        buffered.rounds[at] = &finder.RoundOf(records[at]);
      }
      owners.emplace_back(origin->buffer.get(), buffered.slots.size());
      if (is_met.size() == 1) break;
    }
  }
  for (const auto step : {&RoundBuffer::Help, &RoundBuffer::Await}) {
    size_t at = 0;
    for (const auto& [buffer, end] : owners) {
      for (; at < end; ++at) (buffer->*step)(*buffered.slots[at]);
    }
  }
  return buffered;
}

// Two loops, each of which asks ahead for what it will miss in the cache.
void PlannedSource::CopyBuffered(const Buffered& buffered, std::span<Record> records,
                                 Run& run) const {
  if (buffered.slots.empty()) return;
  const Round* const* const rounds = buffered.rounds.data();
  uint64_t bytes = 0;
  for (size_t at = 0; at < records.size(); ++at) {
    const size_t later = std::min(at + 32, records.size() - 1);
    if (rounds[later]) rounds[later]->Prefetch(records[later].number);
    if (rounds[at]) bytes += rounds[at]->Fill(records[at], *pool_, run);
  }
  uint8_t* to = run.window.data() ? run.extra.Allocate(*pool_, bytes)
                                  : (run.window = Buffer(*pool_, bytes)).data();
  const auto copy_record = ActiveKernels().copy_record;
  for (size_t at = 0; at < records.size(); ++at) {
    Record& record = records[at];
    if (!rounds[at] || record.damaged) continue;
    const uint64_t size = record.size;
    const uint8_t* const header = record.data - kHeaderBytes;
    const size_t later = at + (size < 128 ? 32 : size < 512 ? 16 : size < 2048 ? 4 : 1);
    const uintptr_t coming = size < (16 << 10) && later < records.size()
                                 ? reinterpret_cast<uintptr_t>(records[later].data) - kHeaderBytes
                                 : Ahead(header);
    record.data = to + kHeaderBytes;
    if (!copy_record(header, size, to, coming)) [[unlikely]] {
      Copy(to, {header, kFramingBytes + size});
      files_->Check(record, *pool_, run);
    }
    to += kFramingBytes + size;
  }
}

void PlannedSource::Cancel() {
  if (fetched_ == plan_->records.size()) return;  // Nothing waits, and the next plan needs them.
  for (const Plan::Origin& origin : plan_->origins) {
    if (origin.range) origin.range->Cancel();
  }
}

// An error leaves these waits alone, as an earlier run may still be in one.
void PlannedSource::Stop() {
  if (fetched_ == plan_->records.size()) return;
  Cancel();
  files_->CloseRemote();
  for (const Plan::Origin& origin : plan_->origins) {
    if (origin.buffer) origin.buffer->Close();
  }
}

}  // namespace fastrec
