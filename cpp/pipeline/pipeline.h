// One epoch of one pass: threads take runs from a source and decode them into batches, which leave
// in order.
//
// A run is decoded by the thread that read it, while its bytes are in that core's cache. So a run
// may fill many small batches, and many threads may fill one large batch.
#pragma once

#include <deque>
#include <map>
#include <thread>

#include "base/fork.h"
#include "base/sync.h"
#include "decode/decoder.h"
#include "source/batch_schedule.h"
#include "source/source.h"

namespace fastrec {

struct PipelineOptions {
  BatchSchedule schedule;
  SkipPolicy skip_policy;
  unsigned workers = 1;
  bool caller_helps = false;  // Only for sources that never wait for long.
  uint64_t prefetch_bytes = 64 << 20;
  uint64_t watched_records = 0;  // Report the keys that none of this many first records has.
};

// The source did not give as many records as the schedule has: an index is out of date.
struct CountError {};

struct Delivery {
  Batch batch;
  uint64_t step = 0;
  bool last = false;  // The epoch ends with it, and nothing has gone wrong.
  std::vector<size_t> unseen_columns;

  // Whether there is more to do than to hand the batch over.
  bool has_events() const {
    return last || batch.skipped.records() != 0 || !unseen_columns.empty();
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

  // Joins the threads and frees the batches.
  void Stop();

  Progress progress();

  // After the end: what was skipped in a remainder that was dropped.
  Skipped TakeSkippedInRemainder();

  bool forked() const { return fork_.forked(); }

 private:
  using Lock = std::unique_lock<std::mutex>;

  // A batch from its first record to its delivery.
  struct Slot {
    std::mutex building;  // Guards the creation of the builder.
    std::optional<BatchBuilder> builder;
    std::optional<Batch> batch;
    uint64_t rows_done = 0, cost = 0;
    bool finishing = false;
  };

  // A run, and how much of it has been decoded.
  struct Job {
    Run run;
    size_t next = 0;
    uint64_t ordinal = 0;  // Of the record `next`.
  };

  struct Worker {
    Decoder decoder;
    std::unique_ptr<Job> spare;
  };

  // All of these are called with the lock held. Those that are given it release it for a while.
  void WorkUntilStopped();
  bool MayResume() const;
  bool MayRead() const;
  bool WorkOnce(Worker& worker, Lock& lock);
  void Read(Job& job, Lock& lock);
  bool DecodePiece(Job& job, Decoder& decoder, Lock& lock);
  void FinishIfFull(uint64_t step, Lock& lock);
  void SetError(uint64_t ordinal, std::exception_ptr error);
  void NotifyWaiters();

  Slot* SlotAt(uint64_t step) const;
  bool MayOpen(uint64_t step) const;
  Slot& Open(uint64_t step);
  uint64_t RowsOf(uint64_t step) const;
  uint64_t Steps() const;
  uint64_t NeededFrontier() const;
  bool Idle() const;
  std::optional<Outcome> ReadyOutcome() const;
  void Deliver(Delivery& delivery);

  const std::shared_ptr<const Schema> schema_;
  const PipelineOptions options_;
  const BatchSchedule& schedule_ = options_.schedule;
  const std::shared_ptr<Pool> pool_;
  const uint64_t slot_cost_;
  ForkWatch fork_;

  std::mutex stop_mutex_;  // Guards the threads.
  std::vector<std::thread> threads_;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable worker_wakeup_, caller_wakeup_;
  std::shared_ptr<Source> source_;
  std::unique_ptr<Worker> helper_;                   // For whichever caller of Next helps.
  std::deque<std::unique_ptr<Slot>> slots_;          // The steps that we own, from `head_` on.
  std::map<uint64_t, std::unique_ptr<Job>> parked_;  // By ordinal: runs that wait for room.
  uint64_t head_;                                    // The next step to deliver.
  uint64_t frontier_ = 0;        // The source has given all records before this ordinal.
  uint64_t total_ = kUnbounded;  // The number of records, once it is known.
  uint64_t held_ = 0;            // The bytes in slots and parked runs.
  uint64_t run_cost_;            // The bytes that a recent run took.
  uint64_t error_ordinal_ = kUnbounded;
  std::exception_ptr error_;
  unsigned active_ = 0, sleeping_workers_ = 0, waiting_callers_ = 0;
  bool exhausted_ = false, stopped_ = false;
  std::vector<bool> seen_;  // For each column. Emptied once it has been reported.
  Progress progress_;
};

}  // namespace fastrec
