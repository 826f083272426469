#include "source/pipe_framer.h"

#include <algorithm>

namespace fastrec {

PipeFramer::PipeFramer(const Span& span, const Framer& framer, const Checks& checks, Pool& pool,
                       const std::atomic<bool>& cancelled)
    : span_(span), framer_(framer), checks_(checks), pool_(pool), cancelled_(cancelled) {
  NoteProgress(span.first_record);
}

bool PipeFramer::Await(const Framer::Range& range, PageSpan& bytes) {
  // A byte more brings the next chunk, so that Settle seldom has to wait for the last record's end.
  const uint64_t end = std::min(span_.pipe->Reach(range.end + 1), range.end);
  bytes = span_.pipe->Take(std::max(range.begin, framer_.cursor()), end);
  return end == range.end;
}

void PipeFramer::Guess(PageSpan bytes, Framer::Range& range, Run& run) const {
  if (bytes.empty()) return;
  PageSpan::Window window = bytes.Join(pool_);
  run.window = std::move(window.buffer);
  range.begin = window.begin;
  range.loaded_end = window.end;
  framer_.GuessInWindow(bytes.begin(), range, run);
}

PageSpan PipeFramer::Advance(Framer::Range& range, Run& run) {
  std::vector<Record>& records = run.records;
  const uint64_t next_number = range.first_number + records.size();
  const bool has_enough = next_number >= span_.keep_until;
  if (has_enough) run.error = nullptr;  // It concerns a record that is not kept.

  auto count_below = [&](uint64_t number) {
    return std::clamp(number, range.first_number, next_number) - range.first_number;
  };
  records.resize(count_below(span_.keep_until));
  const uint64_t unwanted = std::min<uint64_t>(count_below(span_.keep_from), records.size());
  records.erase(records.begin(), records.begin() + static_cast<ptrdiff_t>(unwanted));
  range.first_number += unwanted;

  PageSpan bytes;
  const auto unloaded = std::ranges::find(records, nullptr, &Record::data);
  if (unloaded != records.end() && !checks_.framing_only) {
    const auto last = std::ranges::find(records.rbegin(), records.rend(), nullptr, &Record::data);
    bytes = span_.pipe->Take(unloaded->offset, last->offset + kFramingBytes + last->size);
  }
  if (has_enough || framer_.ended()) {
    done_ = true;
    span_.pipe->Close();
  } else if (!run.error) {
    span_.pipe->Release(framer_.cursor());
    NoteProgress(next_number);
  }
  return bytes;
}

void PipeFramer::Finish(PageSpan bytes, const Framer::Range& range, Run& run) const {
  Framer(bytes, {span_.file.number, 0, 0}, checks_, pool_, cancelled_).Finish(range, run);
}

// The records that are still to be kept take at least their framing's bytes.
void PipeFramer::NoteProgress(uint64_t next_number) {
  if (checks_.skip_damage || next_number >= span_.keep_until) return;
  const uint64_t before_last = std::min(span_.keep_until - next_number - 1, kUnbounded / 64);
  lasts_until_ = framer_.cursor() + before_last * kFramingBytes;
}

}  // namespace fastrec
