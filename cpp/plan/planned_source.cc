#include "plan/planned_source.h"

namespace fastrec {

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
  if (!plan_->has_lanes) return IndexedSource::Fetch(located, part, turn_number, run);
  const auto records = std::span(located.records).subspan(part.begin, part.end - part.begin);
  auto lanes_of = [&](size_t i) { return plan_->OriginOf(run.ordinal + i).lanes.get(); };

  std::exception_ptr error;
  try {
    Located local;
    for (size_t i = 0; i < records.size(); ++i) {
      if (!lanes_of(i)) local.records.push_back(records[i]);
    }
    local.runs.push_back({0, local.records.size(), FileTable::BytesToRead(local.records)});
    if (!local.records.empty()) IndexedSource::Fetch(local, local.runs[0], turn_number, run);
  } catch (...) {
    error = std::current_exception();
  }

  const Turnstile::Turn turn(winding_, turn_number);
  if (error) std::rethrow_exception(error);
  auto local = run.records.begin();
  for (size_t i = 0; i < records.size(); ++i) {
    const uint64_t entry = run.ordinal + i;
    if (Lanes* earlier = plan_->LanesBefore(entry)) earlier->Finish();
    records[i] = lanes_of(i) ? lanes_of(i)->Fetch(plan_->numbers[entry], records[i].location(),
                                                  plan_->floors[entry], *pool_, run)
                             : *local++;
  }
  run.records.assign(records.begin(), records.end());
  if (run.ordinal + records.size() == plan_->records.size()) fetched_all_ = true;
}

void PlannedSource::Cancel() {
  if (fetched_all_) return;  // Nothing waits for the lanes, and the next plan needs them.
  for (const Plan::Origin& origin : plan_->origins) {
    if (origin.lanes) origin.lanes->Cancel();
  }
}

}  // namespace fastrec
