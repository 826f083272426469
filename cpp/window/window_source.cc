#include "window/window_source.h"

#include "io/page_cache.h"

namespace fastrec {
namespace {

constexpr uint64_t kRowsAhead = 64;  // Keeps a disk or a store busy.

}  // namespace

// That of one run.
struct WindowSource::Work {
  Run& run;
  Excerpter excerpter;
  GrowingBuffer excerpts{}, read{};
  std::vector<Range> extents{};  // Of each record's excerpt.
};

WindowSource::WindowSource(std::shared_ptr<FileTable> files, std::shared_ptr<const Plan> plan,
                           std::vector<std::shared_ptr<const Excerpting>> sources,
                           std::shared_ptr<Pool> pool)
    : PlannedSource(std::move(files), std::move(plan), std::move(pool)),
      sources_(std::move(sources)) {}

void WindowSource::Fetch(Located& located, Located::Part part, uint64_t turn_number, Run& run) {
  Work work{run, Excerpter(*pool_)};
  const size_t count = part.end - part.begin;
  const auto records = std::span(located.records).subspan(part.begin, count);
  auto at_once = [&] {
    const Buffered buffered = FindBuffered(records, run.ordinal, turn_number);
    run.records.assign(records.begin(), records.end());
    work.extents.resize(count);
    const long before = DiskActivity();
    if (on_disk_ || files_->has_remote()) AskAhead(located, part, run.ordinal, work);
    for (size_t at = 0; at < count; ++at) {
      if (buffered.rounds[at]) {
        CutFromRound(*buffered.rounds[at], at, work);
      } else if (!plan_->OriginOf(run.ordinal + at).range) {
        CutFromFile(at, work);
      }
    }
    on_disk_ = DiskActivity() != before;
  };
  WithRanges(run, count, turn_number, at_once, [&](size_t at) { CutFromRange(at, work); });

  run.window = work.excerpts.Take();
  for (size_t at = 0; at < count; ++at) {
    if (Record& record = run.records[at]; !record.damaged) {
      const Range extent = work.extents[at];
      record.Set(record.file, record.offset, run.window.data() + extent.begin, extent.size());
    }
  }
}

// Asks the kernel or the store for a run's rows and those after it, as far as they are located.
void WindowSource::AskAhead(const Located& located, Located::Part part, uint64_t first_entry,
                            Work& work) {
  const uint64_t until =
      first_entry + std::min(part.end + kRowsAhead, uint64_t{located.records.size()}) - part.begin;
  uint64_t asked = asked_;
  while (asked < until && !asked_.compare_exchange_weak(asked, until)) {
  }
  for (uint64_t entry = std::max(asked, first_entry); entry < until; ++entry) {
    const Record& record = located.records[part.begin + (entry - first_entry)];
    const Plan::Origin& origin = plan_->OriginOf(entry);
    if (origin.range || origin.buffer || !Prepare(record, entry, work)) continue;
    try {
      const std::shared_ptr<LocalFile> file = files_->Open(record.file);
      work.excerpter.ForEachRead([&](uint64_t offset, uint64_t size) {
        file->Prefetch(record.offset + kHeaderBytes + offset, size);
      });
    } catch (const FileError&) {
      // Its own fetch will meet it too, after the rows that come before.
    }
  }
}

bool WindowSource::Prepare(const Record& record, uint64_t entry, Work& work) const {
  const Excerpting& source = *sources_.at(plan_->OriginOf(entry).source);
  const Bytes map = source.indexes.at(record.file - source.first_file)->MapOf(record.number);
  const Place place = plan_->places.at(entry);
  bool ready = false;
  ReadMapped([&] {
    ready = !record.damaged && work.excerpter.Prepare(source.cuts, place, map, record.size);
  });
  return ready;
}

bool WindowSource::CutByMap(const Record& record, const Excerpter::Reader& read, size_t at,
                            Work& work) const {
  work.extents[at].begin = work.excerpts.size();
  const bool done =
      Prepare(record, work.run.ordinal + at, work) && work.excerpter.Write(read, work.excerpts);
  work.extents[at].end = work.excerpts.size();
  return done;
}

void WindowSource::CutFromFile(size_t at, Work& work) {
  const Record& record = work.run.records[at];
  const std::shared_ptr<LocalFile> file = files_->Open(record.file);
  auto read = [&](uint64_t offset, uint64_t size) {
    work.read.Truncate(0);
    uint8_t* const to = work.read.Extend(*pool_, size);
    file->Read(record.offset + kHeaderBytes + offset, size, to);
    return to;
  };
  if (CutByMap(record, read, at, work)) return file->NoteChanges();
  Run whole;
  Located located{{record}, {{0, 1, FileTable::BytesToRead({&record, 1})}}};
  files_->Fetch(located, located.runs[0], {}, *pool_, whole);
  CutFromWhole(whole.records[0], at, work);
}

void WindowSource::CutFromRound(const Round& round, size_t at, Work& work) {
  Record& record = work.run.records[at];
  if (!round.Fill(record, *pool_, work.run)) return;
  auto read = [&](uint64_t offset, uint64_t) { return record.data + offset; };
  if (CutByMap(record, read, at, work)) return;
  files_->Check(record, *pool_, work.run);
  if (!record.damaged) CutFromWhole(record, at, work);
}

void WindowSource::CutFromRange(size_t at, Work& work) {
  const uint64_t entry = work.run.ordinal + at, floor = plan_->floors[entry];
  RangeReader& range = *plan_->OriginOf(entry).range;
  const Record& whole =
      range.Lend(plan_->numbers[entry], work.run.records[at].location(), floor, *pool_);
  auto read = [&](uint64_t offset, uint64_t) { return whole.data + offset; };
  if (!CutByMap(whole, read, at, work)) CutFromWhole(whole, at, work);
  range.NoteUse((kFramingBytes + whole.size) / plan_->places[entry].rows + 1, floor, *pool_);
}

void WindowSource::CutFromWhole(const Record& whole, size_t at, Work& work) {
  if (whole.damaged) return work.run.MarkDamaged(*pool_, work.run.records[at], whole.damage());
  const uint64_t entry = work.run.ordinal + at, begin = work.excerpts.size();
  const auto& cuts = sources_[plan_->OriginOf(entry).source]->cuts;
  if (!work.excerpter.WriteFrom(whole.payload(), cuts, plan_->places[entry], work.excerpts)) {
    throw Damaged{whole.location(), {DamageCause::kWrongIndex, 0, 0}};
  }
  work.extents[at] = {begin, work.excerpts.size()};
}

}  // namespace fastrec
