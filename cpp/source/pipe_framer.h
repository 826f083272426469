// Takes the ranges of a piped span through the stages of framing (see framer.h).
//
// A pipe differs from a local file in that its end is not known beforehand, and its bytes do not
// stay. So each stage that runs in parallel works on an PageSpan, which the stage before it took:
//
//   Await    as the range is claimed: wait for its bytes
//   Guess    in parallel: follow and check the records where they lie
//   Advance  in order, after Framer::Settle: let the pipe go on, or close it
//   Finish   in parallel: join and check the records that did not lie wholly in the range
#pragma once

#include "record/framer.h"
#include "source/span_list.h"

namespace fastrec {

class PipeFramer {
 public:
  // All arguments must outlive it. `framer` reads the span's pipe.
  PipeFramer(const Span& span, const Framer& framer, const Checks& checks, Pool& pool,
             const std::atomic<bool>& cancelled);

  // Returns false if the pipe ends before the range does, so that no later range has a record.
  bool Await(const Framer::Range& range, PageSpan& bytes);

  void Guess(PageSpan bytes, Framer::Range& range, Run& run) const;

  // Drops the records that the span does not keep, and returns the bytes that Finish needs.
  PageSpan Advance(Framer::Range& range, Run& run);

  void Finish(PageSpan bytes, const Framer::Range& range, Run& run) const;

  // Whether Advance has met the span's last record. Later ranges must then be left alone.
  bool done() const { return done_; }

  // Whether the span may end in this range although the pipe goes on. It does if it has all the
  // records that it keeps by then, or skips a record that is cut short.
  bool MayEndIn(const Framer::Range& range) const { return range.end > lasts_until_; }

 private:
  void NoteProgress(uint64_t next_number);

  const Span& span_;
  const Framer& framer_;
  const Checks& checks_;
  Pool& pool_;
  const std::atomic<bool>& cancelled_;
  // The span's last kept record starts no earlier than this. Stays 0 where damage is skipped.
  std::atomic<uint64_t> lasts_until_{0};
  std::atomic<bool> done_{false};
};

}  // namespace fastrec
