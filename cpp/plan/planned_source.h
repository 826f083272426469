// Fetches the records of a plan: by number where the files allow it, and otherwise from a shuffle
// buffer or from a range reader.
#pragma once

#include "plan/plan.h"
#include "source/indexed_source.h"

namespace fastrec {

// The steps of a plan.
BatchSchedule ScheduleOf(const std::shared_ptr<const Plan>& plan);

// `files` has those of all sources, each with its own checks. Those that are not read by number are
// only looked up there. Buffers and range readers go on from one plan to the next, so the sources
// of those must run in turn.
class PlannedSource : public IndexedSource {
 public:
  PlannedSource(std::shared_ptr<FileTable> files, std::shared_ptr<const Plan> plan,
                std::shared_ptr<Pool> pool);

  void Cancel() override;
  void Stop() override;

 protected:
  // For each record of a run its loaded round, or null if it comes from no buffer.
  struct Buffered {
    std::vector<const Round*> rounds;
    RoundBuffer::Slots slots;  // They keep those alive.
  };

  // Calls `at_once()`, and then in the order of the runs `in_turn(at)` for each record that comes
  // from a range reader. It takes the turn even after an error, as later runs wait for that.
  template <class AtOnce, class InTurn>
  void WithRanges(const Run& run, size_t count, uint64_t turn_number, AtOnce at_once,
                  InTurn in_turn) {
    std::exception_ptr error;
    try {
      at_once();
    } catch (...) {
      error = std::current_exception();
    }
    std::optional<Turnstile::Turn> turn;
    if (plan_->has_ranges) turn.emplace(winding_, turn_number);
    if (error) std::rethrow_exception(error);
    for (size_t at = 0; turn && at < count; ++at) {
      if (RangeReader* earlier = plan_->RangeBefore(run.ordinal + at)) earlier->Finish();
      if (plan_->OriginOf(run.ordinal + at).range) in_turn(at);
    }
    fetched_ += count;
  }

  // Call it first for every run. `ordinal` is that of the first record.
  Buffered FindBuffered(std::span<const Record> records, uint64_t ordinal, uint64_t turn_number);

  const std::shared_ptr<const Plan> plan_;

 private:
  std::vector<uint64_t> Numbers(uint64_t first, uint64_t count) const override;
  void Fetch(Located& located, Located::Part part, uint64_t turn_number, Run& run) override;
  void AskRemote(const Located& located, Located::Part part) const;
  void CopyBuffered(const Buffered& buffered, std::span<Record> records, Run& run) const;

  Turnstile finding_, winding_;  // Guard the order of the calls to buffers, and the ranges.
  std::atomic<uint64_t> fetched_{0};
};

}  // namespace fastrec
