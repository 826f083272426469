#include "window/window_source.h"

#include "io/page_cache.h"

namespace fastrec {
namespace {

constexpr uint64_t kRowsAhead = 32;  // Keeps a disk busy.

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
  auto is_lent = [&](size_t at) { return plan_->OriginOf(run.ordinal + at).lanes != nullptr; };
  const size_t count = part.end - part.begin;
  std::exception_ptr error;
  try {
    run.records.assign(located.records.data() + part.begin, located.records.data() + part.end);
    work.extents.resize(count);
    const long before = DiskActivity();
    if (on_disk_) AskAhead(located, part, run.ordinal + count, work);
    for (size_t at = 0; at < count; ++at) {
      if (!is_lent(at)) CutFromFile(at, work);
    }
    on_disk_ = DiskActivity() != before;
  } catch (...) {
    error = std::current_exception();
  }

  std::optional<Turnstile::Turn> turn;
  if (plan_->has_lanes) turn.emplace(winding_, turn_number);
  if (error) std::rethrow_exception(error);
  for (size_t at = 0; turn && at < count; ++at) {
    if (Lanes* earlier = plan_->LanesBefore(run.ordinal + at)) earlier->Finish();
    if (is_lent(at)) CutFromLanes(at, work);
  }
  if (run.ordinal + count == plan_->records.size()) fetched_all_ = true;

  run.window = work.excerpts.Take();
  for (size_t at = 0; at < count; ++at) {
    if (Record& record = run.records[at]; !record.damaged) {
      const Range extent = work.extents[at];
      record.Set(record.file, record.offset, run.window.data() + extent.begin, extent.size());
    }
  }
}

// Asks the kernel for the rows after a run, as far as they have been located.
void WindowSource::AskAhead(const Located& located, Located::Part part, uint64_t end_entry,
                            Work& work) {
  const uint64_t until = end_entry + std::min(kRowsAhead, located.records.size() - part.end);
  for (uint64_t entry = std::max(asked_.exchange(until), end_entry); entry < until; ++entry) {
    const Record& record = located.records[part.end + (entry - end_entry)];
    if (plan_->OriginOf(entry).lanes || !Prepare(record, entry, work)) continue;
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

void WindowSource::CutFromLanes(size_t at, Work& work) {
  const uint64_t entry = work.run.ordinal + at, floor = plan_->floors[entry];
  Lanes& lanes = *plan_->OriginOf(entry).lanes;
  const Record& whole =
      lanes.Lend(plan_->numbers[entry], work.run.records[at].location(), floor, *pool_);
  auto read = [&](uint64_t offset, uint64_t) { return whole.data + offset; };
  if (!CutByMap(whole, read, at, work)) CutFromWhole(whole, at, work);
  lanes.NoteUse((kFramingBytes + whole.size) / plan_->places[entry].rows + 1, floor, *pool_);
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
