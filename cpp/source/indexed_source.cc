#include "source/indexed_source.h"

#include <stdexcept>

namespace fastrec {
namespace {

constexpr uint64_t kLookupRecords = 2048;
constexpr size_t kRunsAhead = 16;  // Keeps a disk busy even if each run is one record.

// The records to ask the kernel for before `part` is fetched. The first runs ask for two each, to
// build up a lead: run 0 for runs 0 and 1, run 1 for 2 and 3, and from run 16 on, run n for n + 16.
std::span<const Record> RecordsAhead(const Located& located, Located::Part part) {
  const auto& records = located.records;
  const auto& runs = located.runs;
  const auto found = std::ranges::lower_bound(runs, part.begin, {}, &Located::Part::begin);
  const auto number = static_cast<size_t>(found - runs.begin());
  auto first_asked_by = [&](size_t run) {
    const size_t ahead = run + std::min(run, kRunsAhead);
    return records.data() + (ahead < runs.size() ? runs[ahead].begin : records.size());
  };
  return {first_asked_by(number), first_asked_by(number + 1)};
}

}  // namespace

IndexedSource::IndexedSource(std::shared_ptr<FileTable> files, BatchSchedule schedule, Share share,
                             std::optional<uint64_t> shuffle_key, Checks checks,
                             std::shared_ptr<Pool> pool)
    : pool_(std::move(pool)),
      files_(std::move(files)),
      schedule_(std::move(schedule)),
      share_(std::move(share)),
      checks_(checks),
      total_(schedule_.Begin(schedule_.steps())),
      read_ahead_(*files_, total_) {
  if (shuffle_key) permutation_.emplace(files_->records(), *shuffle_key);
}

bool IndexedSource::Next(Run& run) {
  auto lock = Acquire(mutex_);
  if (lookups_.empty()) QueueNextLookup(lock, run);
  if (run.error) return true;
  if (lookups_.empty()) return false;
  const std::shared_ptr<Lookup> lookup = lookups_.front();
  const Located::Part part = lookup->located.runs[lookup->runs_given];
  if (++lookup->runs_given == lookup->located.runs.size()) lookups_.pop_front();
  const uint64_t turn_number = runs_++;
  lock.unlock();

  run.ordinal = lookup->ordinal + part.begin;
  try {
    Fetch(lookup->located, part, turn_number, run);
  } catch (...) {
    run.records.clear();
    run.error = std::current_exception();
  }
  return true;
}

void IndexedSource::Fetch(Located& located, Located::Part part, uint64_t, Run& run) {
  if (read_ahead_.Helps()) read_ahead_.AskFor(RecordsAhead(located, part));
  files_->Fetch(located, part, checks_, *pool_, run, leaves_unread_);
}

// Releases the lock for a while. Even with no records left it takes its turn, so that an empty
// queue then means the end. An error goes into the run.
void IndexedSource::QueueNextLookup(std::unique_lock<std::mutex>& lock, Run& run) {
  uint64_t count;
  run.ordinal = Claim(count);
  const uint64_t turn_number = turns_++;
  lock.unlock();
  std::shared_ptr<Lookup> lookup;
  try {
    if (count != 0) {
      lookup = std::make_shared<Lookup>(
          Lookup{run.ordinal, files_->Locate(Numbers(run.ordinal, count), checks_)});
    }
  } catch (...) {
    run.error = std::current_exception();
  }
  const Turnstile::Turn turn(queueing_, turn_number);
  Acquire(lock);
  try {
    if (lookup) lookups_.push_back(std::move(lookup));
  } catch (...) {
    run.error = std::current_exception();
  }
}

// Reserves the next records for one lookup, passing over steps that the schedule does not own.
// Returns the first ordinal and sets `count`, to 0 at the end.
uint64_t IndexedSource::Claim(uint64_t& count) {
  uint64_t ordinal = claimed_, end = total_;
  if (schedule_.stride != 1) {
    uint64_t step = schedule_.StepOf(ordinal);
    while (!schedule_.Owns(step)) ordinal = schedule_.Begin(++step);
    end = schedule_.End(step);
  }
  count = std::min(kLookupRecords, end - ordinal);
  claimed_ = ordinal + count;
  return ordinal;
}

std::vector<uint64_t> IndexedSource::Numbers(uint64_t first, uint64_t count) const {
  std::vector<uint64_t> numbers(count);
  for (uint64_t done = 0; done < count;) {
    const uint64_t ordinal = first + done, step = schedule_.StepOf(ordinal);
    uint64_t position = step < schedule_.full_steps ? share_.first + step * share_.step_stride
                                                    : share_.tail.at(step - schedule_.full_steps);
    position += ordinal - schedule_.Begin(step);
    const uint64_t stop = std::min(count, schedule_.End(step) - first);
    while (done < stop) numbers[done++] = position++;
    if (position > files_->records()) throw std::out_of_range("a share lies past the last record");
  }
  if (permutation_) permutation_->Apply(numbers);
  return numbers;
}

}  // namespace fastrec
