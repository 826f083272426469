#include "pipeline/pipeline.h"

#include "plan/packed_batch.h"

namespace fastrec {
namespace {

// Each slot counts for this much besides its arrays, which limits how many tiny batches are held.
constexpr uint64_t kSlotOverhead = 8 << 10;
constexpr uint64_t kColumnOverhead = 256;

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
      slot_cost_(kSlotOverhead + kColumnOverhead * schema_->columns.size()),
      row_bytes_(BatchBuilder::DenseRowBytes(*schema_)),
      source_(std::move(source)),
      bounds_(schedule_, row_bytes_),
      head_(schedule_.phase),
      prefetch_bytes_(options_.starts_early ? 1 : options_.prefetch_bytes),
      run_cost_(options_.prefetch_bytes) {
  // The records of a plan may have other schemas.
  if (schema_->has_large_values && (!plan_ || plan_->decodings->size() == 1)) {
    source_->LeaveLargeRecordsUnread();
  }
  if (options_.caller_helps) helper_ = std::make_unique<Worker>(*this);
  try {
    while (threads_.size() < options_.workers) {
      threads_.emplace_back([this] { WorkUntilStopped(); });
    }
  } catch (const std::system_error&) {
    // The system allows no more threads. Those that have started make the same batches.
    if (threads_.empty() && !options_.caller_helps) throw;
  }
}

// Only values that vary in size can take far more memory than their records.
Pipeline::Worker::Worker(Pipeline& pipeline)
    : allowance{pipeline.held_},
      pool(*pipeline.pool_, pipeline.schema_->growing.empty() ? nullptr : &allowance),
      decoder(*pipeline.schema_, pipeline.options_.skip_policy, pool, pipeline.options_.labels) {}

void Pipeline::Stop() {
  const std::lock_guard one_at_a_time(stop_mutex_);
  Lock lock(mutex_);
  if (std::exchange(stopped_, true)) return;
  source_->Stop();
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
  put_off_.clear();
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
  Slot* slot = Idle() && head_ == bounds_.steps() ? SlotAt(head_) : nullptr;
  Skipped skipped = slot ? slot->TakeSkipped() : Skipped{};
  progress_.skipped_records += skipped.records();
  progress_.skipped_bytes += skipped.bytes;
  return skipped;
}

// The caller's side

void Pipeline::ReadAhead() {
  const Lock lock = Acquire(mutex_);
  prefetch_bytes_ = options_.prefetch_bytes;
  NotifyWaiters();
}

Pipeline::Outcome Pipeline::Next(Delivery& delivery, Clock::duration timeout) {
  Lock lock = Acquire(mutex_);
  if (prefetch_bytes_ != options_.prefetch_bytes) {
    prefetch_bytes_ = options_.prefetch_bytes;
    NotifyWaiters();
  }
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
    progress_.steps = bounds_.steps();
  }
  return outcome.value_or(Outcome::kTimeout);
}

// What a caller gets now, if anything. An error counts as the end.
std::optional<Pipeline::Outcome> Pipeline::ReadyOutcome() const {
  if (stopped_) return Outcome::kStopped;
  const bool remains = head_ < bounds_.steps();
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
  delivery.last = !error_ && head_ + 1 == bounds_.steps();
  delivery.draining =
      exhausted_ && !error_ && !delivery.last && !std::exchange(told_draining_, true);
  delivery.changed_files.clear();
  if (options_.changes && options_.changes->pending())
    delivery.changed_files = options_.changes->Take();

  const Batch& batch = delivery.batch;
  progress_.steps = head_ + 1;
  progress_.records += batch.rows;
  progress_.bytes += batch.bytes;
  progress_.skipped_records += batch.skipped.records();
  progress_.skipped_bytes += batch.skipped.bytes;
  head_ += schedule_.stride;
  bounds_.ForgetBefore(head_);
  // Waking a worker costs a system call, so wait until an eighth of the budget is free, unless the
  // next batch is not ready to leave.
  const bool roomy = held_ <= prefetch_bytes_ - prefetch_bytes_ / 8;
  if (roomy || frontier_ < NeededFrontier() || !SlotAt(head_) || !SlotAt(head_)->batch) {
    NotifyWaiters();
  }
}

// The workers' side

void Pipeline::WorkUntilStopped() {
  std::unique_ptr<Worker> worker;
  Lock lock = Acquire(mutex_);
  try {
    worker = std::make_unique<Worker>(*this);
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

bool Pipeline::MayFinish() const {
  return !put_off_.empty() && Fits(put_off_.begin()->first, put_off_.begin()->second);
}

bool Pipeline::MayResume() const {
  if (parked_.empty()) return false;
  const Job& job = *parked_.begin()->second;
  return HasRoom(job, bounds_.StepOf(job.ordinal));
}

// Each active thread counts as holding one run. What the head needs is read whatever is held.
bool Pipeline::MayRead() const {
  if (exhausted_ || error_) return false;
  const uint64_t reading = active_ * run_cost_;
  if (frontier_ < NeededFrontier()) return reading < prefetch_bytes_;
  return parked_.empty() && put_off_.empty() && held_ + reading < prefetch_bytes_;
}

// Returns false if there is nothing to do.
bool Pipeline::WorkOnce(Worker& worker, Lock& lock) {
  const bool finishes = MayFinish(), resumes = MayResume();
  if (stopped_ || !(finishes || resumes || MayRead())) return false;
  ++active_;
  if (finishes) {
    const auto [step, bytes] = *put_off_.begin();
    put_off_.erase(put_off_.begin());
    Finish(step, bytes, lock);
  } else {
    WorkOnRun(resumes, worker, lock);
  }
  --active_;
  NotifyWaiters();
  return true;
}

// Takes up a parked run or reads a new one, and decodes as much of it as there is room for.
void Pipeline::WorkOnRun(bool resumes, Worker& worker, Lock& lock) {
  uint64_t ordinal = frontier_;
  try {
    std::unique_ptr<Job> job = std::move(worker.spare);
    if (resumes) {
      job = std::move(parked_.extract(parked_.begin()).mapped());
      held_ -= job->run->capacity();
    } else {
      if (!job) job = std::make_unique<Job>(Job{std::make_shared<Run>()});
      Read(*job, lock);
    }
    NotifyWaiters();
    bool has_room = true;
    while (has_room && job->next < job->end && !stopped_ &&
           job->ordinal < std::min(error_ordinal_, bounds_.records())) {
      ordinal = job->ordinal;
      has_room = DecodePiece(*job, worker, lock);
    }
    if (has_room || job->ordinal >= error_ordinal_) {
      if (job->run.use_count() == 1) worker.spare = std::move(job);
    } else {
      Park(std::move(job));
    }
  } catch (...) {
    SetError(ordinal, std::current_exception());
  }
}

// Takes the next run from the source, and learns from it where the epoch ends or fails.
void Pipeline::Read(Job& job, Lock& lock) {
  Run& run = *job.run;
  // The source's ordinals include the lead, and ours start after it.
  const uint64_t lead = schedule_.lead;
  bool given;
  uint64_t bytes = 0;
  std::optional<Turnstile::Turn> turn;
  {
    const Unlocked unlocked(lock);
    run.Clear();
    given = source_->Next(run);
    job.next = std::min<uint64_t>(lead - std::min(lead, run.ordinal), run.records.size());
    job.ordinal = std::max(run.ordinal, lead) - lead;
    job.end = run.records.size();
    job.wanted = 0;
    if (given && schedule_.batch_bytes != 0) {
      bytes = FileBytes(std::span(run.records).subspan(job.next));
      turn.emplace(cutting_, run.turn_number);
    }
  }
  std::optional<uint64_t> ended;  // A step that may have turned out to be full.
  if (turn) ended = bounds_.Cut(job.ordinal, std::span(run.records).subspan(job.next), bytes);
  turn.reset();

  const uint64_t end = std::max(run.ordinal + run.records.size(), lead) - lead;
  frontier_ = std::max(frontier_, end);
  run_cost_ = std::max<uint64_t>(run.capacity(), run_cost_ - run_cost_ / 4);
  exhausted_ |= !given || run.ends;
  if (run.error) {
    SetError(end, run.error);
  } else if (run.ends && schedule_.counted()) {
    const uint64_t total = bounds_.records();
    if (end != total) SetError(std::min(end, total), std::make_exception_ptr(CountError{}));
  } else if (run.ends) {
    bounds_.SetRecords(end);
    if (bounds_.steps() != 0 && !schedule_.drop_remainder) FinishIfFull(bounds_.steps() - 1, lock);
  }
  if (ended) FinishIfFull(*ended, lock);
}

void Pipeline::Park(std::unique_ptr<Job> job) {
  const uint64_t ordinal = job->ordinal, bytes = job->run->capacity();
  parked_.emplace(ordinal, std::move(job));
  held_ += bytes;
}

// Parks all but the job's next `kept` records. The first of the rest must belong to an open slot,
// so that there is room for it at once.
void Pipeline::LeaveToOthers(Job& job, uint64_t kept) {
  auto rest = std::make_unique<Job>(job);
  rest->Advance(kept);
  job.end = rest->next;
  if (rest->ordinal < error_ordinal_) Park(std::move(rest));
  NotifyWaiters();
}

// Decodes the job's next records that share a step. Returns false if there is no room for them.
bool Pipeline::DecodePiece(Job& job, Worker& worker, Lock& lock) {
  const uint64_t ordinal = job.ordinal, step = bounds_.StepOf(ordinal);
  uint64_t rows = std::min<uint64_t>(bounds_.End(step) - ordinal, job.end - job.next);
  if (!schedule_.Owns(step)) {
    job.Advance(rows);
    return true;
  }
  if (!HasRoom(job, step)) return false;

  Slot& slot = Open(step);
  const uint64_t row = ordinal - bounds_.Begin(step), most_rows = bounds_.RowsOf(step);
  rows = std::min(rows, slot.RowsAlike(row));
  if (rows > schema_->piece_rows) {
    rows = schema_->piece_rows;
    LeaveToOthers(job, rows);
  }
  worker.allowance.limit = Limit(step);
  Decoder& decoder = worker.decoder;
  std::optional<Piece> piece;
  bool began = false;
  try {
    const Unlocked unlocked(lock);
    const BatchBuilder& builder = slot.BuilderFor(row, most_rows, schema_, *pool_);
    began = true;
    piece = decoder.Decode(std::span(job.run->records).subspan(job.next, rows), builder, row,
                           ordinal, job.run.get());
  } catch (const Allowance::Exceeded& exceeded) {
    // The piece is decoded anew later. Doubling keeps the attempts few.
    job.wanted = std::max(exceeded.wanted, 2 * job.wanted);
  } catch (...) {
    SetError(ordinal + (began ? decoder.rows_done() : 0), std::current_exception());
    job.Advance(rows);
  }
  const uint64_t cost = piece ? piece->capacity() : 0;
  slot.cost += cost;
  held_ += cost - std::exchange(worker.allowance.taken, 0);
  if (!piece) return true;

  job.Advance(rows);
  slot.Add(std::move(*piece), rows);
  FinishIfFull(step, lock);
  return true;
}

// Once all rows of a step are decoded, finishes it, or puts that off until there is room.
void Pipeline::FinishIfFull(uint64_t step, Lock& lock) {
  Slot* slot = schedule_.Owns(step) ? SlotAt(step) : nullptr;
  if (!slot || slot->full || slot->rows_done() != bounds_.RowsOf(step) || step >= bounds_.steps())
    return;
  slot->full = true;
  uint64_t bytes = 0;
  if (!schema_->growing.empty()) {
    const Unlocked unlocked(lock);
    bytes = packs() ? PackedBytes(*plan_, step) : slot->BytesToFinish();
  }
  if (bounds_.Begin(step) >= error_ordinal_) return;
  if (bytes == 0 || Fits(step, bytes)) return Finish(step, bytes, lock);
  put_off_.emplace(step, bytes);
}

// Joins and pads a step's pieces into the batch, which takes `bytes` more.
void Pipeline::Finish(uint64_t step, uint64_t bytes, Lock& lock) {
  Slot& slot = *SlotAt(step);
  if (bytes != 0) {
    slot.cost += bytes;
    held_ += bytes;
    NotifyWaiters();
  }
  Batch batch;
  try {
    const Unlocked unlocked(lock);
    batch =
        packs() ? PackedBatch(*plan_, step, slot.builder(), *pool_) : slot.Finish(schema_, *pool_);
    if (plan_) batch.defaults = plan_->decodings;
  } catch (...) {
    return SetError(bounds_.Begin(step), std::current_exception());
  }
  const uint64_t cost = slot_cost_ + batch.capacity();
  held_ += cost - std::exchange(slot.cost, cost);
  slot.batch = std::move(batch);
  if (step == head_) NotifyWaiters();
}

// Of all errors, the one at the lowest ordinal counts, whichever thread was quicker.
void Pipeline::SetError(uint64_t ordinal, std::exception_ptr error) {
  if (ordinal >= error_ordinal_) return;
  error_ordinal_ = ordinal;
  error_ = std::move(error);
  parked_.erase(parked_.lower_bound(ordinal), parked_.end());
  std::erase_if(put_off_, [&](const auto& work) { return bounds_.Begin(work.first) >= ordinal; });
  source_->Cancel();
}

// Wakes whoever can now do something.
void Pipeline::NotifyWaiters() {
  if (sleeping_workers_ == 0 && waiting_callers_ == 0) return;
  const bool has_work = MayFinish() || MayResume() || MayRead();
  if (sleeping_workers_ != 0 && has_work) worker_wakeup_.notify_one();
  if (waiting_callers_ != 0 && (ReadyOutcome() || (has_work && helper_)))
    caller_wakeup_.notify_all();
}

// Slots and their memory

// In `slots_`. This runs several times for each batch, and dividing is slow.
uint64_t Pipeline::SlotIndex(uint64_t step) const {
  return schedule_.stride == 1 ? step - head_ : (step - head_) / schedule_.stride;
}

Slot* Pipeline::SlotAt(uint64_t step) const {
  const uint64_t at = SlotIndex(step);
  return step >= head_ && at < slots_.size() ? slots_[at].get() : nullptr;
}

// How high work for this step may take `held_`. The head and a remainder to be dropped have no
// limit, or the pass could not go on.
uint64_t Pipeline::Limit(uint64_t step) const {
  if (step == head_ || step >= bounds_.steps()) return kUnbounded;
  const Slot* head = slots_.empty() ? nullptr : slots_.front().get();
  return prefetch_bytes_ + (head ? head->cost : 0);
}

// Whether to try the job's next piece, which belongs to this step.
bool Pipeline::HasRoom(const Job& job, uint64_t step) const {
  const uint64_t bytes = SlotAt(step) ? job.wanted : CostToOpen(step);
  return bytes == 0 || Fits(step, bytes);
}

uint64_t Pipeline::CostToOpen(uint64_t step) const {
  return slot_cost_ + std::min(Times(bounds_.RowsOf(step), row_bytes_), kLargestRecord);
}

Slot& Pipeline::Open(uint64_t step) {
  const uint64_t at = SlotIndex(step);
  if (at >= slots_.size()) slots_.resize(at + 1);
  if (!slots_[at]) {
    const bool unproven = step == 0 && bounds_.records() == kUnbounded;
    slots_[at] =
        std::make_unique<Slot>(unproven ? Slot::TrialRows(bounds_.RowsOf(step), row_bytes_) : 0);
    held_ += slots_[at]->cost = CostToOpen(step);
  }
  return *slots_[at];
}

// Whether all work is over: nothing is being done, and nothing more will be started.
bool Pipeline::Idle() const {
  return active_ == 0 && parked_.empty() && put_off_.empty() && (exhausted_ || error_);
}

}  // namespace fastrec
