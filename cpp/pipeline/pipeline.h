// One epoch of one pass: threads take runs from a source and decode them into batches, which leave
// in order.
//
// A run is decoded by the thread that read it, while its bytes are in that core's cache. So a run
// may fill many small batches, and many threads may fill one large batch. Each batch under way has
// a *slot*, and the *head* is the next step to deliver. Work for a later step must fit
// `prefetch_bytes`. If it does not, a run is *parked*, or the finishing of a full slot is *put
// off*, and any thread takes it up later. Images take long to decode, so a thread keeps only a few
// of its run's, and parks the rest for the others.
//
// Invariants
//   1. The records' order alone decides each one's step and row, so timing never changes a batch.
//   2. Each record that the source has given is in the run of one active thread, in one parked run,
//      in a slot, or done with: delivered, in the lead, in a step that is not ours, or at or past
//      an error. Parts of one run count as runs here.
//   3. `held_` is the memory of the slots, the pieces being decoded and the parked runs. Arrays and
//      values that vary in size are counted before they are made, and only within Limit(). From
//      `prefetch_bytes` on, only runs that the head needs are read.
//   4. Of all errors the one at the lowest ordinal is kept. It is thrown only when no thread is
//      active and no work waits, so all batches before it are out and no earlier one can follow.
//
// Locks. A thread takes them only from left to right along these lines, perhaps leaving some out:
//   stop_mutex_  ->  mutex_                          ->  Pipe::mutex_  ->  the pool's
//   SequentialSource::claim_mutex_  ->  a turn there ->  Pipe::mutex_  ->  the pool's
//   Slot::building_                                                    ->  the pool's
//   a turn at one of the source's turnstiles  ->  BlockShuffle::mutex_  ->  the pool's
//                                                 IndexedSource::mutex_
//   a turn at `cutting_`  ->  mutex_
// A turnstile's own mutex is held only to sleep or to wake others.
// `mutex_` is released to read, decode, finish a batch and join threads. The only call into the
// source that is made with it is Cancel or Stop, which wait for nothing but a pipe's or a buffer's
// mutex.
//
// Why it cannot deadlock
//   - A thread that holds a run never waits for memory: it parks the run and is free again.
//   - The head never waits for memory. Waiting work is taken up lowest ordinal first, so the
//     head's comes first, and it has no limit. While the source has not reached NeededFrontier(), a
//     run may be read whatever is held, at the latest when no thread is active.
//   - Source::Next waits only for calls of it that are already under way, and for a pipe's pipe
//   writer.
//     Neither needs anything from the pipeline. An error or Stop cancels the wait for the pipe
//     writer.
//   - A turn at `cutting_` waits only for threads that are in Source::Next or have just left it.
//   - A thread that is done with a run looks for more before it sleeps, and a caller wakes a
//     worker, if there is work, before it sleeps itself.
// This needs `prefetch_bytes` above 0, a worker or a caller that helps, and a pipe writer for each
// pipe as Interleave describes.
#pragma once

#include <deque>
#include <map>
#include <thread>

#include "base/fork.h"
#include "base/sync.h"
#include "decode/decoder.h"
#include "io/change_log.h"
#include "pipeline/slot.h"
#include "pipeline/step_bounds.h"
#include "source/source.h"

namespace fastrec {

struct PipelineOptions {
  BatchSchedule schedule;
  SkipPolicy skip_policy;
  unsigned workers = 1;
  // Whether Next does work instead of sleeping. It may then overrun its timeout by one run, so this
  // is only for sources that never wait for long.
  bool caller_helps = false;
  uint64_t prefetch_bytes = 64 << 20;    // The memory for work beyond the next batch.
  std::shared_ptr<ChangeLog> changes{};  // That of the source's files.
  Labels labels{};
  // Until Next is first called, make only the first batch: the epoch before still holds its own.
  bool starts_early = false;
};

struct Delivery {
  Batch batch;
  uint64_t step = 0;
  bool last = false;                    // The epoch ends with it, and nothing has gone wrong.
  bool draining = false;                // All records are read, but more batches come. Said once.
  std::vector<uint64_t> changed_files;  // Noticed since the batch before.

  // Whether there is more to do than to hand the batch over.
  bool has_events() const {
    return last || draining || batch.skipped.records() != 0 || !changed_files.empty();
  }
};

struct Progress {
  uint64_t steps = 0;  // Up to the last one delivered; after the end, all of the epoch's.
  uint64_t records = 0, bytes = 0, skipped_records = 0, skipped_bytes = 0;
  double wait_seconds = 0;
};

// Thread-safe. In a forked child, only forked() and progress() may be called: no destructor.
class Pipeline {
 public:
  enum class Outcome { kBatch, kEnd, kTimeout, kStopped };

  Pipeline(std::shared_ptr<Source> source, std::shared_ptr<const Schema> schema,
           PipelineOptions options, std::shared_ptr<Pool> pool);
  ~Pipeline() { Stop(); }

  // Waits for the next batch. Once the batches before an error are out, throws that error.
  // With a timeout of zero it neither waits nor works.
  Outcome Next(Delivery& delivery, Clock::duration timeout);

  // Ends an early start, as Next does.
  void ReadAhead();

  // Joins the threads and frees the batches.
  void Stop();

  Progress progress();

  // After the end: what was skipped in a remainder that was dropped.
  Skipped TakeSkippedInRemainder();

  bool forked() const { return fork_.forked(); }

 private:
  using Lock = std::unique_lock<std::mutex>;

  // The records of a run, from `next` to `end`, that are still to be decoded.
  struct Job {
    void Advance(uint64_t records) {
      next += records;
      ordinal += records;
      wanted = 0;
    }

    std::shared_ptr<Run> run;  // Shared and released only under `mutex_`.
    size_t next = 0, end = 0;
    uint64_t ordinal = 0;  // Of the record `next`.
    uint64_t wanted = 0;   // The room to wait for, after its next piece has run out of it.
  };

  struct Worker {
    explicit Worker(Pipeline& pipeline);

    Allowance allowance;
    Pool pool;
    Decoder decoder;
    std::unique_ptr<Job> spare;  // The last job, kept for its memory.
  };

  void WorkUntilStopped();

  // All of these are called with `mutex_` held. Those that are given it release it for a while.
  bool MayFinish() const;
  bool MayResume() const;
  bool MayRead() const;
  bool WorkOnce(Worker& worker, Lock& lock);
  void WorkOnRun(bool resumes, Worker& worker, Lock& lock);
  void Read(Job& job, Lock& lock);
  void Park(std::unique_ptr<Job> job);
  void LeaveToOthers(Job& job, uint64_t kept);
  bool DecodePiece(Job& job, Worker& worker, Lock& lock);
  void FinishIfFull(uint64_t step, Lock& lock);
  void Finish(uint64_t step, uint64_t bytes, Lock& lock);
  void SetError(uint64_t ordinal, std::exception_ptr error);
  void NotifyWaiters();

  uint64_t SlotIndex(uint64_t step) const;
  Slot* SlotAt(uint64_t step) const;
  uint64_t Limit(uint64_t step) const;
  bool Fits(uint64_t step, uint64_t bytes) const { return held_ + bytes <= Limit(step); }
  bool HasRoom(const Job& job, uint64_t step) const;
  uint64_t CostToOpen(uint64_t step) const;
  Slot& Open(uint64_t step);
  uint64_t NeededFrontier() const { return bounds_.NeededFrontier(head_); }
  bool packs() const { return plan_ && plan_->row_length != 0; }
  bool Idle() const;
  std::optional<Outcome> ReadyOutcome() const;
  void Deliver(Delivery& delivery);

  const std::shared_ptr<const Schema> schema_;
  const PipelineOptions options_;
  const BatchSchedule& schedule_ = options_.schedule;
  const Plan* const plan_ = options_.labels.plan.get();
  const std::shared_ptr<Pool> pool_;
  const uint64_t slot_cost_;  // What a slot counts for besides its arrays.
  const uint64_t row_bytes_;  // Of the dense arrays.
  ForkWatch fork_;
  Turnstile cutting_;  // Puts runs in order where bytes end the steps.

  std::mutex stop_mutex_;  // Guards the threads.
  std::vector<std::thread> threads_;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable worker_wakeup_, caller_wakeup_;
  std::shared_ptr<Source> source_;
  StepBounds bounds_;
  std::unique_ptr<Worker> helper_;                   // For whichever caller of Next helps.
  std::deque<std::unique_ptr<Slot>> slots_;          // The steps that we own, from `head_` on.
  std::map<uint64_t, std::unique_ptr<Job>> parked_;  // By ordinal: runs that wait for room.
  std::map<uint64_t, uint64_t> put_off_;  // By step: the bytes that finishing it waits for.
  uint64_t head_;                         // The next step to deliver.
  uint64_t frontier_ = 0;                 // The highest end of a run that has been read.
  std::atomic<uint64_t> held_{0};         // Allowances raise it without the mutex.
  uint64_t prefetch_bytes_;               // That of the options, or 1 during an early start.
  uint64_t run_cost_;                     // The bytes that a recent run took.
  uint64_t error_ordinal_ = kUnbounded;
  std::exception_ptr error_;
  unsigned active_ = 0;  // Threads inside WorkOnce.
  unsigned sleeping_workers_ = 0, waiting_callers_ = 0;
  bool exhausted_ = false;  // The source has no more runs to give.
  bool told_draining_ = false;
  bool stopped_ = false;
  Progress progress_;
};

}  // namespace fastrec
