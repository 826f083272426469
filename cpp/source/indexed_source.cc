#include "source/indexed_source.h"

#include <stdexcept>

namespace fastrec {
namespace {

constexpr uint64_t kRunBytes = 256 << 10;  // Stays in a core's cache from reading to decoding.
constexpr uint64_t kMostRunRecords = 2048;

}  // namespace

IndexedSource::IndexedSource(std::shared_ptr<FileTable> files, BatchSchedule schedule, Share share,
                             std::optional<uint64_t> shuffle_key, Checks checks,
                             std::shared_ptr<Pool> pool)
    : files_(std::move(files)),
      schedule_(std::move(schedule)),
      share_(std::move(share)),
      checks_(checks),
      pool_(std::move(pool)),
      total_(schedule_.Begin(schedule_.steps())),
      run_records_(
          std::clamp<uint64_t>(kRunBytes / files_->mean_record_bytes(), 1, kMostRunRecords)) {
  if (shuffle_key) permutation_.emplace(files_->records(), *shuffle_key);
}

// Reserves the next records for one run, passing over steps that the schedule does not own. Returns
// the first ordinal and sets `count`, to 0 at the end.
uint64_t IndexedSource::Claim(uint64_t& count) {
  uint64_t seen = next_, ordinal;
  do {
    ordinal = seen;
    uint64_t end = total_;
    if (schedule_.stride != 1) {
      uint64_t step = schedule_.StepOf(ordinal);
      while (!schedule_.Owns(step)) ordinal = schedule_.Begin(++step);
      end = schedule_.End(step);
    }
    count = std::min(run_records_, end - ordinal);
  } while (!next_.compare_exchange_weak(seen, ordinal + count));
  return ordinal;
}

bool IndexedSource::Next(Run& run) {
  uint64_t count;
  run.ordinal = Claim(count);
  if (count == 0) return false;
  try {
    std::vector<uint64_t> numbers(count);
    for (uint64_t done = 0; done < count;) {
      const uint64_t ordinal = run.ordinal + done, step = schedule_.StepOf(ordinal);
      uint64_t position = step < schedule_.full_steps ? share_.first + step * share_.step_stride
                                                      : share_.tail.at(step - schedule_.full_steps);
      position += ordinal - schedule_.Begin(step);
      const uint64_t stop = std::min(count, schedule_.End(step) - run.ordinal);
      while (done < stop) numbers[done++] = position++;
      if (position > files_->records()) {
        throw std::out_of_range("a share lies past the last record");
      }
    }
    if (permutation_) permutation_->Apply(numbers);
    files_->Fetch(numbers, checks_, *pool_, run);
  } catch (...) {
    run.records.clear();
    run.error = std::current_exception();
  }
  return true;
}

}  // namespace fastrec
