#include "source/indexed_source.h"

#include <stdexcept>

namespace fastrec {
namespace {

constexpr uint64_t kRunBytes = 256 << 10;  // Stays in a core's cache from reading to decoding.
constexpr uint64_t kMostRunRecords = 2048;

}  // namespace

IndexedSource::IndexedSource(std::shared_ptr<FileTable> files, Layout layout, Share share,
                             std::optional<uint64_t> shuffle_key, Checks checks,
                             std::shared_ptr<Pool> pool)
    : files_(std::move(files)),
      layout_(std::move(layout)),
      share_(std::move(share)),
      checks_(checks),
      pool_(std::move(pool)),
      total_(layout_.Begin(layout_.steps())),
      run_records_(
          std::clamp<uint64_t>(kRunBytes / files_->mean_record_bytes(), 1, kMostRunRecords)) {
  if (shuffle_key) permutation_.emplace(files_->records(), *shuffle_key);
}

// Returns the position of the next `count` records that are ours to make.
uint64_t IndexedSource::Claim(uint64_t& count) {
  uint64_t seen = next_, position;
  do {
    position = seen;
    uint64_t end = total_;
    if (layout_.stride != 1) {
      uint64_t step = layout_.StepOf(position);
      while (!layout_.Owns(step)) position = layout_.Begin(++step);
      end = layout_.End(step);
    }
    count = std::min(run_records_, end - position);
  } while (!next_.compare_exchange_weak(seen, position + count));
  return position;
}

bool IndexedSource::Next(Run& run) {
  uint64_t count;
  run.position = Claim(count);
  if (count == 0) return false;
  try {
    std::vector<uint64_t> numbers(count);
    for (uint64_t done = 0; done < count;) {
      const uint64_t position = run.position + done, step = layout_.StepOf(position);
      uint64_t place = step < layout_.full_steps ? share_.first + step * share_.step_stride
                                                 : share_.tail.at(step - layout_.full_steps);
      place += position - layout_.Begin(step);
      const uint64_t stop = std::min(count, layout_.End(step) - run.position);
      while (done < stop) numbers[done++] = place++;
      if (place > files_->records()) throw std::out_of_range("a share lies past the last record");
    }
    if (permutation_) permutation_->Apply(numbers);
    files_->Fetch(numbers, checks_, *pool_, run);
  } catch (...) {
    run.records.clear();
    run.failure = std::current_exception();
  }
  return true;
}

}  // namespace fastrec
