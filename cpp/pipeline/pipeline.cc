#include "pipeline/pipeline.h"

namespace fastrec {
namespace {

// Each slot counts for this much besides its arrays, which limits how many tiny batches are held.
constexpr uint64_t kSlotOverhead = 8 << 10;
constexpr uint64_t kColumnOverhead = 256;

// With a stride, all of the first `watched_records` may lie in the steps of other processes. Then
// the watch takes in our share of that number from our first step, so that it never ends with
// nothing seen.
uint64_t WatchEnd(const PipelineOptions& options) {
  const BatchSchedule& schedule = options.schedule;
  const uint64_t share = (options.watched_records + schedule.stride - 1) / schedule.stride;
  return std::max(options.watched_records, schedule.Begin(schedule.phase) + share);
}

// Releases a lock for a scope.
class Unlocked {
 public:
  explicit Unlocked(std::unique_lock<std::mutex>& lock) : lock_(lock) { lock.unlock(); }
  ~Unlocked() { Acquire(lock_); }

 private:
  std::unique_lock<std::mutex>& lock_;
};

}  // namespace

Pipeline::Pipeline(std::shared_ptr<Source> source, std::shared_ptr<const Schema> schema,
                   PipelineOptions options, std::shared_ptr<Pool> pool)
    : schema_(std::move(schema)),
      options_(std::move(options)),
      pool_(std::move(pool)),
      watch_end_(WatchEnd(options_)),
      slot_cost_(kSlotOverhead + kColumnOverhead * schema_->columns.size()),
      source_(std::move(source)),
      head_(schedule_.phase),
      run_cost_(options_.prefetch_bytes),
      seen_(options_.watched_records != 0 ? schema_->columns.size() : 0) {
  if (schedule_.counted()) total_ = schedule_.Begin(schedule_.steps());
  if (options_.caller_helps)
    helper_.reset(new Worker{{*schema_, options_.skip_policy, *pool_}, {}});
  try {
    while (threads_.size() < options_.workers) {
      threads_.emplace_back([this] { WorkUntilStopped(); });
    }
  } catch (const std::system_error&) {
    // The system allows no more threads. Those that have started make the same batches.
    if (threads_.empty() && !options_.caller_helps) throw;
  }
}

void Pipeline::Stop() {
  const std::lock_guard one_at_a_time(stop_mutex_);
  Lock lock(mutex_);
  if (std::exchange(stopped_, true)) return;
  source_->Cancel();
  worker_wakeup_.notify_all();
  caller_wakeup_.notify_all();
  {
    const Unlocked unlocked(lock);
    for (std::thread& thread : threads_) thread.join();
  }
  ++waiting_callers_;
  caller_wakeup_.wait(lock, [&] { return active_ == 0; });  // A caller may be helping.
  slots_.clear();
  parked_.clear();
  helper_.reset();
  source_.reset();
}

Progress Pipeline::progress() {
  // After a fork no other thread exists, and the mutex may be locked for ever.
  if (forked()) return progress_;
  const Lock lock = Acquire(mutex_);
  return progress_;
}

Skipped Pipeline::TakeSkippedInRemainder() {
  const Lock lock = Acquire(mutex_);
  Slot* slot = Idle() && total_ != kUnbounded && head_ == Steps() ? SlotAt(head_) : nullptr;
  Skipped skipped = slot && slot->builder ? slot->builder->TakeSkipped() : Skipped{};
  progress_.skipped_records += skipped.records();
  progress_.skipped_bytes += skipped.bytes;
  return skipped;
}

// The caller's side

Pipeline::Outcome Pipeline::Next(Delivery& delivery, Clock::duration timeout) {
  Lock lock = Acquire(mutex_);
  std::optional<Outcome> outcome = ReadyOutcome();
  if (!outcome && timeout != Clock::duration::zero()) {
    const auto start = Clock::now();
    auto now = start;
    for (; !outcome && now < start + timeout; now = Clock::now(), outcome = ReadyOutcome()) {
      auto helper = std::move(helper_);
      const bool helped = helper && WorkOnce(*helper, lock);
      if (helper) helper_ = std::move(helper);
      if (helped) continue;
      ++waiting_callers_;
      NotifyWaiters();
      caller_wakeup_.wait_until(lock, start + timeout);
      --waiting_callers_;
    }
    progress_.wait_seconds += std::chrono::duration<double>(now - start).count();
  }
  if (outcome == Outcome::kBatch) Deliver(delivery);
  if (outcome == Outcome::kEnd) {
    if (error_) std::rethrow_exception(error_);
    progress_.steps = Steps();
  }
  return outcome.value_or(Outcome::kTimeout);
}

// What a caller gets now, if anything. An error counts as the end.
std::optional<Pipeline::Outcome> Pipeline::ReadyOutcome() const {
  if (stopped_) return Outcome::kStopped;
  const bool remains = head_ < Steps();
  const Slot* slot = remains ? SlotAt(head_) : nullptr;
  if (slot && slot->batch) {
    // A batch must know whether it is the last, so it waits until more is sure to follow, or
    // until everything else is done.
    if (error_ || frontier_ >= NeededFrontier() || Idle()) return Outcome::kBatch;
    return std::nullopt;
  }
  // Once nobody is at work, no earlier error can turn up.
  if (Idle() && (error_ || !remains)) return Outcome::kEnd;
  return std::nullopt;
}

void Pipeline::Deliver(Delivery& delivery) {
  const std::unique_ptr<Slot> slot = std::move(slots_.front());
  slots_.pop_front();
  held_ -= slot->cost;
  delivery.batch = std::move(*slot->batch);
  delivery.step = head_;
  delivery.last = !error_ && head_ + 1 == Steps();
  delivery.unseen_columns.clear();
  const bool watch_is_over = schedule_.End(head_) >= watch_end_;
  if (!seen_.empty() && (watch_is_over || (delivery.last && schedule_.stride == 1))) {
    for (size_t column = 0; column < seen_.size(); ++column) {
      if (!seen_[column]) delivery.unseen_columns.push_back(column);
    }
    seen_.clear();
  }

  const Batch& batch = delivery.batch;
  progress_.steps = head_ + 1;
  progress_.records += batch.rows;
  progress_.bytes += batch.bytes;
  progress_.skipped_records += batch.skipped.records();
  progress_.skipped_bytes += batch.skipped.bytes;
  head_ += schedule_.stride;
  // Waking a worker costs a system call, so wait until an eighth of the budget is free, unless the
  // next batch is not ready to leave.
  const bool roomy = held_ <= options_.prefetch_bytes - options_.prefetch_bytes / 8;
  if (roomy || frontier_ < NeededFrontier() || !SlotAt(head_) || !SlotAt(head_)->batch) {
    NotifyWaiters();
  }
}

// The workers' side

void Pipeline::WorkUntilStopped() {
  std::unique_ptr<Worker> worker;
  Lock lock = Acquire(mutex_);
  try {
    worker.reset(new Worker{{*schema_, options_.skip_policy, *pool_}, {}});
  } catch (...) {
    return SetError(frontier_, std::current_exception());
  }
  while (!stopped_) {
    if (WorkOnce(*worker, lock)) continue;
    worker->spare.reset();
    ++sleeping_workers_;
    worker_wakeup_.wait(lock);
    --sleeping_workers_;
  }
}

bool Pipeline::MayResume() const {
  return !parked_.empty() && MayOpen(schedule_.StepOf(parked_.begin()->first));
}

// Each active thread counts as holding one run. What the head needs is read whatever is held.
bool Pipeline::MayRead() const {
  if (exhausted_ || error_) return false;
  const uint64_t reading = active_ * run_cost_;
  if (frontier_ < NeededFrontier()) return reading < options_.prefetch_bytes;
  return parked_.empty() && held_ + reading < options_.prefetch_bytes;
}

// Takes up a parked run or reads a new one, and decodes as much of it as there is room for.
bool Pipeline::WorkOnce(Worker& worker, Lock& lock) {
  const bool resumes = MayResume();
  if (stopped_ || (!resumes && !MayRead())) return false;
  ++active_;
  uint64_t ordinal = frontier_;
  try {
    std::unique_ptr<Job> job = std::move(worker.spare);
    if (resumes) {
      job = std::move(parked_.extract(parked_.begin()).mapped());
      held_ -= job->run.capacity();
    } else {
      if (!job) job = std::make_unique<Job>();
      Read(*job, lock);
    }
    NotifyWaiters();
    bool has_room = true;
    while (has_room && job->next < job->run.records.size() && !stopped_ &&
           job->ordinal < std::min(error_ordinal_, total_)) {
      ordinal = job->ordinal;
      has_room = DecodePiece(*job, worker.decoder, lock);
    }
    if (has_room || job->ordinal >= error_ordinal_) {
      worker.spare = std::move(job);
    } else {
      held_ += job->run.capacity();
      parked_.emplace(ordinal, std::move(job));
    }
  } catch (...) {
    SetError(ordinal, std::current_exception());
  }
  --active_;
  NotifyWaiters();
  return true;
}

// Takes the next run from the source, and learns from it where the epoch ends or fails.
void Pipeline::Read(Job& job, Lock& lock) {
  Run& run = job.run;
  bool given;
  {
    const Unlocked unlocked(lock);
    run.Clear();
    given = source_->Next(run);
  }
  // The source's ordinals include the lead, and ours start after it.
  const uint64_t lead = schedule_.lead;
  const uint64_t end = std::max(run.ordinal + run.records.size(), lead) - lead;
  job.next = std::min<uint64_t>(lead - std::min(lead, run.ordinal), run.records.size());
  job.ordinal = std::max(run.ordinal, lead) - lead;
  frontier_ = std::max(frontier_, end);
  run_cost_ = std::max<uint64_t>(run.capacity(), run_cost_ - run_cost_ / 4);
  exhausted_ |= !given || run.ends;
  if (run.error) {
    SetError(end, run.error);
  } else if (run.ends && schedule_.counted()) {
    if (end != total_) SetError(std::min(end, total_), std::make_exception_ptr(CountError{}));
  } else if (run.ends) {
    total_ = end;
    if (Steps() != 0 && !schedule_.drop_remainder) FinishIfFull(Steps() - 1, lock);
  }
}

// Decodes the job's next records that share a step. Returns false if there is no room for it.
bool Pipeline::DecodePiece(Job& job, Decoder& decoder, Lock& lock) {
  const uint64_t ordinal = job.ordinal, step = schedule_.StepOf(ordinal);
  const bool watched = !seen_.empty() && ordinal < watch_end_;
  const uint64_t end = std::min(schedule_.End(step), watched ? watch_end_ : kUnbounded);
  const auto records =
      std::span(job.run.records)
          .subspan(job.next)
          .first(std::min<uint64_t>(end - ordinal, job.run.records.size() - job.next));
  if (schedule_.Owns(step) && !MayOpen(step)) return false;
  job.next += records.size();
  job.ordinal += records.size();
  if (!schedule_.Owns(step)) return true;

  Slot& slot = Open(step);
  const uint64_t begin = schedule_.Begin(step), most_rows = RowsOf(step);
  Piece piece;
  bool began = false;
  try {
    const Unlocked unlocked(lock);
    {
      const Lock building = Acquire(slot.building);
      if (!slot.builder) slot.builder.emplace(schema_, most_rows, *pool_);
    }
    began = true;
    piece = decoder.Decode(records, *slot.builder, ordinal - begin);
  } catch (...) {
    SetError(ordinal + (began ? decoder.rows_done() : 0), std::current_exception());
    return true;
  }
  for (size_t column = 0; watched && column < seen_.size(); ++column) {
    if (decoder.Saw(column)) seen_[column] = true;
  }
  slot.cost += piece.capacity();
  held_ += piece.capacity();
  slot.builder->Add(std::move(piece));
  slot.rows_done += records.size();
  FinishIfFull(step, lock);
  return true;
}

// Once all rows of a step are decoded, joins its pieces into the batch.
void Pipeline::FinishIfFull(uint64_t step, Lock& lock) {
  Slot* slot = schedule_.Owns(step) ? SlotAt(step) : nullptr;
  if (!slot || slot->finishing || slot->rows_done != RowsOf(step) || step >= Steps()) return;
  slot->finishing = true;
  std::optional<Batch> batch;
  try {
    const Unlocked unlocked(lock);
    batch = slot->builder->Finish(slot->rows_done);
    slot->builder.reset();
  } catch (...) {
    return SetError(schedule_.Begin(step), std::current_exception());
  }
  held_ -= slot->cost;
  held_ += slot->cost = slot_cost_ + batch->capacity();
  slot->batch = std::move(batch);
  if (step == head_) NotifyWaiters();
}

// Of all errors, the one at the lowest ordinal counts, whichever thread was quicker.
void Pipeline::SetError(uint64_t ordinal, std::exception_ptr error) {
  if (ordinal >= error_ordinal_) return;
  error_ordinal_ = ordinal;
  error_ = std::move(error);
  parked_.erase(parked_.lower_bound(ordinal), parked_.end());
  source_->Cancel();
}

// Wakes whoever can now do something.
void Pipeline::NotifyWaiters() {
  const bool has_work = MayResume() || MayRead();
  if (sleeping_workers_ != 0 && has_work) worker_wakeup_.notify_one();
  if (waiting_callers_ != 0 && (ReadyOutcome() || (has_work && helper_)))
    caller_wakeup_.notify_all();
}

// Step arithmetic

Pipeline::Slot* Pipeline::SlotAt(uint64_t step) const {
  const uint64_t at = (step - head_) / schedule_.stride;
  return step >= head_ && at < slots_.size() ? slots_[at].get() : nullptr;
}

// The next batch and a remainder to be dropped always have room, or the pass could not go on.
bool Pipeline::MayOpen(uint64_t step) const {
  return held_ < options_.prefetch_bytes || step == head_ || step >= Steps() || SlotAt(step) ||
         !schedule_.Owns(step);
}

Pipeline::Slot& Pipeline::Open(uint64_t step) {
  const uint64_t at = (step - head_) / schedule_.stride;
  if (at >= slots_.size()) slots_.resize(at + 1);
  if (!slots_[at]) {
    slots_[at] = std::make_unique<Slot>();
    held_ += slots_[at]->cost = slot_cost_ + BatchBuilder::DenseBytes(*schema_, RowsOf(step));
  }
  return *slots_[at];
}

uint64_t Pipeline::RowsOf(uint64_t step) const {
  return std::min(schedule_.End(step), total_) - schedule_.Begin(step);
}

// The number of steps in the epoch, or kUnbounded while that is not known.
uint64_t Pipeline::Steps() const {
  if (schedule_.counted()) return schedule_.steps();
  if (total_ == kUnbounded) return kUnbounded;
  return (total_ + (schedule_.drop_remainder ? 0 : schedule_.batch_size - 1)) /
         schedule_.batch_size;
}

// How far the source must get before the head can leave: far enough to tell whether another step
// follows it. For the last step that is the end of the source, which may still bring an error.
uint64_t Pipeline::NeededFrontier() const {
  if (total_ != kUnbounded) return head_ + 1 < Steps() ? schedule_.End(head_) : kUnbounded;
  return schedule_.End(head_) + (schedule_.drop_remainder ? schedule_.batch_size : 1);
}

// Whether all work is over: nothing is being done, and nothing more will be started.
bool Pipeline::Idle() const { return active_ == 0 && parked_.empty() && (exhausted_ || error_); }

}  // namespace fastrec
