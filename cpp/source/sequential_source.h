// Reads stretches of files from front to back, with no index.
#pragma once

#include <deque>
#include <memory>

#include "base/sync.h"
#include "io/local_file.h"
#include "io/pipe.h"
#include "record/framer.h"
#include "source/source.h"

namespace fastrec {

// Consecutive records of one file.
struct Span {
  FileInfo file;
  uint64_t first_record = 0;  // The number of the record at `begin`.
  uint64_t begin = 0;
  uint64_t end = kUnbounded;  // Records whose headers start before this byte.

  // Where a compressed or remote file's bytes come from. Only such a span may narrow itself by
  // record numbers, which is all that a file that must be read from its start can do.
  std::shared_ptr<Pipe> pipe;
  uint64_t keep_from = 0;
  uint64_t keep_until = kUnbounded;
};

struct Interleave {
  size_t lanes = 1;                 // Spans open at once. They take turns,
  uint64_t turn_bytes = 256 << 10;  // each giving the records that start in this many bytes.
  size_t pipes_ahead = 0;           // Pipes that are filled before their span is open.
};

// The order of the records depends on the spans and the interleave, never on timing.
class SequentialSource final : public Source {
 public:
  SequentialSource(std::vector<Span> spans, Interleave interleave, Checks checks,
                   std::shared_ptr<Pool> pool);

  bool Next(Run& run) override;
  void Cancel() override;

 private:
  struct Lane;
  std::shared_ptr<Lane> Claim(Framer::Range& range);
  void ReadPipe(Lane& lane, Framer::Range& range, Run& run);

  const std::vector<Span> spans_;
  const Interleave interleave_;
  const Checks checks_;
  const std::shared_ptr<Pool> pool_;
  std::atomic<bool> stopped_{false};
  std::atomic<bool> records_are_large_{false};

  std::mutex claim_mutex_;  // Guards the next four.
  std::deque<std::shared_ptr<Lane>> lanes_;
  size_t opened_ = 0, demanded_ = 0;
  uint64_t tickets_ = 0;

  Turnstile turnstile_;  // Guards the next two.
  uint64_t ordinal_ = 0;
  bool has_error_ = false;
};

}  // namespace fastrec
