// Fetches the records of a plan: by number where the files allow it, and otherwise from lanes.
#pragma once

#include "plan/plan.h"
#include "source/indexed_source.h"

namespace fastrec {

// The steps of a plan.
BatchSchedule ScheduleOf(const std::shared_ptr<const Plan>& plan);

// `files` has those of all sources, each with its own checks. Those that lanes read are only looked
// up there. Lanes go on from one plan to the next, so the sources of those must run in turn.
class PlannedSource : public IndexedSource {
 public:
  PlannedSource(std::shared_ptr<FileTable> files, std::shared_ptr<const Plan> plan,
                std::shared_ptr<Pool> pool);

  void Cancel() override;

 protected:
  std::vector<uint64_t> Numbers(uint64_t first, uint64_t count) const override;
  void Fetch(Located& located, Located::Part part, uint64_t turn_number, Run& run) override;

  const std::shared_ptr<const Plan> plan_;
  Turnstile winding_;  // Guards the lanes.
  std::atomic<bool> fetched_all_{false};
};

}  // namespace fastrec
