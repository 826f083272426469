#include "source/sequential_source.h"

#include <algorithm>

#include "source/pipe_framer.h"

namespace fastrec {
namespace {

// From this size on, reading each header by itself costs less than searching for the first one
// in a range and reading the last record twice.
constexpr uint64_t kLeastUnguessed = 32 << 10;

// An interleaved span up to this size is taken for a block of the block shuffle, and prefetched.
constexpr uint64_t kLargestBlock = 16 << 20;

// Pipe writers make the threads outnumber the cores, so a turn that is not due soon may be waiting
// for a thread that needs this core.
constexpr std::chrono::microseconds kSpinBesidePipeWriters{5};

// Runs `action`, and keeps its exception in the run unless an earlier one is there.
template <class Action>
bool Attempt(Run& run, Action action) {
  try {
    action();
    return true;
  } catch (...) {
    if (!run.error) run.error = std::current_exception();
    return false;
  }
}

// A run that cannot be finished fails as a whole, at its first record.
template <class Finish>
void FinishOrSetError(Run& run, Finish finish) {
  try {
    finish();
  } catch (...) {
    run.records.clear();
    run.error = std::current_exception();
  }
}

// The run must have records.
bool HasLargeRecords(const Run& run) {
  const Record& last = run.records.back();
  return last.offset + last.size - run.records.front().offset >=
         kLeastUnguessed * run.records.size();
}

}  // namespace

// An open span.
struct SequentialSource::Lane {
  Lane(Span of, const Checks& checks, Pool& pool, const std::atomic<bool>& cancelled)
      : span(std::move(of)),
        local(span.file),
        framer(span.pipe ? static_cast<ByteSource&>(*span.pipe) : local,
               {span.file.number, span.first_record, span.begin}, checks, pool, cancelled),
        claimed(span.begin),
        end(span.pipe ? span.end : std::min(span.end, span.file.size)) {
    if (span.pipe) piped.emplace(span, framer, checks, pool, cancelled);
  }

  // Settles a range, and holds the count so far against the file's listing. No record past the
  // listed number is delivered.
  void Settle(Framer::Range& range, Run& run) {
    framer.Settle(range, run);
    if (span.listed_records == kUnbounded) return;
    // A damaged extent that is skipped has one number, however many records it was.
    has_damage = has_damage || std::any_of(run.records.begin(), run.records.end(),
                                           [](const Record& record) { return record.damaged; });
    if (has_damage) return;
    const uint64_t found = range.first_number + run.records.size();
    const bool ended = span.pipe ? framer.ended() : framer.cursor() >= end;
    if (found > span.listed_records) {
      run.records.resize(span.listed_records - std::min(range.first_number, span.listed_records));
    } else if (!ended || found == span.listed_records) {
      return;
    }
    throw NotAsListed{span.file.number, found};
  }

  const Span span;
  LocalFile local;
  Framer framer;
  std::optional<PipeFramer> piped;
  uint64_t claimed;  // Bytes before this have been given to runs.
  uint64_t end;
  bool has_damage = false;
};

SequentialSource::SequentialSource(SpanList spans, Interleave interleave, Checks checks,
                                   std::shared_ptr<Pool> pool)
    : spans_(std::move(spans)), interleave_(interleave), checks_(checks), pool_(std::move(pool)) {}

// Calls `settle` once all lower turn numbers have had their turns, and gives the run its ordinal.
template <class Settle>
void SequentialSource::TakeTurn(Run& run, Clock::duration spin, Settle settle) {
  const Turnstile::Turn turn(turnstile_, run.turn_number, spin);
  if (has_error_) return run.Clear();
  if (run.error) run.records.clear();
  settle();
  run.ordinal = ordinal_;
  ordinal_ += run.records.size();
  if (run.error) stopped_ = has_error_ = true;
}

bool SequentialSource::Next(Run& run) {
  Framer::Range range;
  std::shared_ptr<Lane> lane;
  {
    auto claim = Acquire(claim_mutex_);
    if (stopped_) return false;
    run.turn_number = turns_++;
    Attempt(run, [&] { lane = Claim(range); });
    run.ends = !lane && !run.error;
    if (run.ends || run.error) stopped_ = true;
    if (lane && lane->piped) {
      ReadPipe(*lane, range, claim, run);
      return true;
    }
  }
  if (lane && range.begin == lane->span.begin && lane->end - range.begin <= kLargestBlock &&
      interleave_.lanes > 1) {
    // The kernel's own read-ahead would not get going within one block.
    Attempt(run, [&] { lane->local.Prefetch(range.begin, lane->end - range.begin); });
  }
  if (lane && !records_are_large_) Attempt(run, [&] { lane->framer.Guess(range, run); });
  TakeTurn(run, Turnstile::kUsualSpin, [&] {
    if (lane && !run.error) Attempt(run, [&] { lane->Settle(range, run); });
  });
  if (lane && !run.records.empty()) {
    records_are_large_ = HasLargeRecords(run);
    if (leaves_unread_) run.file = {lane, &lane->local};
    FinishOrSetError(run, [&] { lane->framer.Finish(range, run); });
    if (run.unread_bytes == 0) run.file.reset();
    lane->local.NoteChanges();
  }
  return true;
}

// Gives out the next range of the lane whose turn it is, or null when all spans are used up.
std::shared_ptr<SequentialSource::Lane> SequentialSource::Claim(Framer::Range& range) {
  while (true) {
    std::shared_ptr<Lane> lane;
    if (lanes_.size() < interleave_.lanes && opened_ < spans_.size()) {
      lane = std::make_shared<Lane>(spans_.At(opened_++), checks_, *pool_, cancelled_);
      // An empty file gets no run, and so is never settled.
      if (const uint64_t listed = lane->span.listed_records;
          lane->end == 0 && listed != 0 && listed != kUnbounded) {
        throw NotAsListed{lane->span.file.number, 0};
      }
      const size_t due = std::max(opened_, interleave_.lanes) + interleave_.pipes_ahead;
      for (; demanded_ < std::min(due, spans_.size()); ++demanded_) {
        if (Pipe* pipe = spans_.PipeAt(demanded_)) pipe->Demand();
      }
    } else if (!lanes_.empty()) {
      lane = std::move(lanes_.front());
      lanes_.pop_front();
      if (lane->piped && lane->piped->done()) continue;
    } else {
      return nullptr;
    }
    range.begin = lane->claimed;
    range.end = lane->claimed = std::min(lane->end, range.begin + interleave_.turn_bytes);
    if (lane->claimed < lane->end) lanes_.push_back(lane);
    // A range that lies wholly inside a large record has no header, and needs no run.
    if (lane->framer.cursor() < range.end) return lane;
  }
}

// The rest of Next, for a piped lane. `claim` is held, and is released as early as can be.
void SequentialSource::ReadPipe(Lane& lane, Framer::Range& range,
                                std::unique_lock<std::mutex>& claim, Run& run) {
  PipeFramer& piped = *lane.piped;
  auto close_lane = [&] {
    std::erase_if(lanes_, [&](const auto& open) { return open.get() == &lane; });
  };
  PageSpan bytes;
  Attempt(run, [&] {
    if (!piped.Await(range, bytes)) close_lane();
  });
  // A lane that is closed late only gives some empty runs, unless other lanes have turns meanwhile
  // that belong after the next span's first.
  const bool order_depends_on_end = interleave_.lanes > 1 && opened_ < spans_.size();
  if (!order_depends_on_end || !piped.MayEndIn(range)) claim.unlock();

  if (!records_are_large_) Attempt(run, [&] { piped.Guess(std::move(bytes), range, run); });
  TakeTurn(run, kSpinBesidePipeWriters, [&] {
    if (piped.done()) return run.Clear();
    if (run.error) return;
    Attempt(run, [&] { lane.Settle(range, run); });
    FinishOrSetError(run, [&] { bytes = piped.Advance(range, run); });
  });
  if (claim) {
    if (piped.done()) close_lane();
    claim.unlock();
  }
  if (run.records.empty()) return;
  records_are_large_ = HasLargeRecords(run);
  FinishOrSetError(run, [&] { piped.Finish(std::move(bytes), range, run); });
}

void SequentialSource::Cancel() {
  stopped_ = cancelled_ = true;
  for (const Span& span : spans_.spans) {
    if (span.pipe) span.pipe->Close();
  }
}

}  // namespace fastrec
