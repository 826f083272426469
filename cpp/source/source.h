// What the pipeline asks of every source of records.
#pragma once

#include "record/record.h"

namespace fastrec {

// The files do not have as many records as was planned: an index is out of date.
struct CountError {};

// Where a pass's records come from. Thread-safe: the slow part of Next runs in parallel.
class Source {
 public:
  virtual ~Source() = default;

  // Fills a cleared `run`, perhaps with no records. Runs are handed out in the order of their
  // ordinals, though calls on different threads may return in any order.
  //
  // Returns false when nothing is left. Never throws: an exception goes into the run's `error`.
  virtual bool Next(Run& run) = 0;

  // Allows unread records, where that loses no check. Call it before Next.
  virtual void LeaveLargeRecordsUnread() {}

  // Makes calls that wait for input give up.
  virtual void Cancel() {}

  // The same, once none of their records is wanted any more, however early it comes.
  virtual void Stop() { Cancel(); }
};

}  // namespace fastrec
