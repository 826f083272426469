// Reads extents of files from front to back, with no index.
//
// Each call of Next claims a range of bytes and a turn number, frames the range in parallel with
// other calls, and settles it in the order of the turn numbers (see framer.h). Every turn number
// takes its turn, even after an error, and a call that has one waits only for lower ones.
//
// A pipe's range is claimed once its bytes have arrived (see pipe_framer.h). Where only framing it
// can tell whether another span opens next, the next claim waits until it is settled.
#pragma once

#include <deque>
#include <memory>

#include "base/sync.h"
#include "record/framer.h"
#include "source/source.h"
#include "source/span_list.h"

namespace fastrec {

// How spans are mixed. A *lane* is an open span. The lanes take turns, and when one is used up the
// next span opens and has the next turn.
//
// Pipes are demanded in the order of the spans. Pipe writers that take them in that order must
// number at least `lanes`, or a lane could wait for a pipe writer that is waiting for another
// lane's turn.
struct Interleave {
  size_t lanes = 1;
  uint64_t turn_bytes = 256 << 10;  // A turn gives the records that start in this many bytes.
  size_t pipes_ahead = 0;           // How many spans that are not yet open have their pipes filled.
};

// The order of the records depends on the spans and the interleave, never on timing.
class SequentialSource final : public Source {
 public:
  SequentialSource(SpanList spans, Interleave interleave, Checks checks,
                   std::shared_ptr<Pool> pool);
  SequentialSource(std::vector<Span> spans, Interleave interleave, Checks checks,
                   std::shared_ptr<Pool> pool)
      : SequentialSource(SpanList{std::move(spans)}, interleave, checks, std::move(pool)) {}

  bool Next(Run& run) override;
  void LeaveLargeRecordsUnread() override { leaves_unread_ = checks_.allow_unread(); }
  void Cancel() override;

 private:
  struct Lane;
  std::shared_ptr<Lane> Claim(Framer::Range& range);
  void ReadPipe(Lane& lane, Framer::Range& range, std::unique_lock<std::mutex>& claim, Run& run);
  template <class Settle>
  void TakeTurn(Run& run, Clock::duration spin, Settle settle);

  const SpanList spans_;
  const Interleave interleave_;
  const Checks checks_;
  const std::shared_ptr<Pool> pool_;
  std::atomic<bool> stopped_{false}, cancelled_{false};
  std::atomic<bool> records_are_large_{false};
  bool leaves_unread_ = false;

  std::mutex claim_mutex_;                   // Guards the next four.
  std::deque<std::shared_ptr<Lane>> lanes_;  // The front one has the next turn.
  size_t opened_ = 0, demanded_ = 0;         // Counts of spans.
  uint64_t turns_ = 0;

  Turnstile turnstile_;  // Guards the next two.
  uint64_t ordinal_ = 0;
  bool has_error_ = false;
};

}  // namespace fastrec
