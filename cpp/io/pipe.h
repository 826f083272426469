// Bytes that another thread inflates or downloads, on their way to the framing.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "base/buffer.h"
#include "io/byte_source.h"
#include "io/page_span.h"

namespace fastrec {

struct PipeError {  // Whoever fills this file's Pipe has failed, and knows why.
  uint64_t file;
};

// One thread fills it, and any may read. It holds what readers have asked for and not released, and
// about `read_ahead` bytes more, so memory grows only as bytes arrive.
//
// The bytes are kept in *pages* of one size, in which their records are then checked and decoded.
// Chunks are copied into them: keeping those as they are would cost more in page faults.
class Pipe final : public ByteSource {
 public:
  // kBroken: the compressed stream is damaged here. kError: the pipe writer met an error.
  enum class Ending { kNotYet, kClean, kBroken, kError };

  // The usual range of a SequentialSource is exactly one page.
  static constexpr uint64_t kPageBytes = 256 << 10;

  Pipe(std::shared_ptr<Pool> pool, uint64_t file, uint64_t first_offset, uint64_t read_ahead,
       bool inflated = false, uint64_t page_bytes = kPageBytes);

  // The pipe writer's side. AwaitDemand waits for Demand, and Push, having added a chunk, waits
  // until the reader is less than `read_ahead` behind. Both return false once the pipe is closed.
  bool AwaitDemand();
  bool Push(Bytes bytes);
  void End(Ending ending);

  // Push also returns while the reader waits in AwaitTrust. The pipe writer then calls SetTrust, as
  // it does before it ends broken.
  bool wants_trust();
  void SetTrust(Trust trust);

  // The reader's side. Any thread may Close, which ends all waits and lets go of the pages.
  void Demand();
  void Close();
  uint64_t Reach(uint64_t offset) override;
  void Read(uint64_t offset, uint64_t size, uint8_t* to) override;
  void Release(uint64_t offset) override;
  bool EndsBroken() override;
  uint64_t lookahead() const override { return 64 << 20; }  // It must hold all those bytes.
  bool inflated() const override { return inflated_; }
  Trust AwaitTrust() override;

  // As much of these bytes as has arrived and is still held.
  PageSpan Take(uint64_t begin, uint64_t end);

 private:
  bool Append(std::vector<Buffer> pages, uint64_t size, std::unique_lock<std::mutex>& lock);
  PageSpan PageSpanOf(uint64_t begin, uint64_t end) const;
  void DropReleased();

  const std::shared_ptr<Pool> pool_;
  const uint64_t file_;
  const uint64_t read_ahead_;
  const bool inflated_;
  const uint64_t page_bytes_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Buffer> pages_;  // All but the last are full.
  uint64_t pages_begin_;      // The offset of the first of them.
  uint64_t arrived_;          // The end of the bytes pushed.
  uint64_t wanted_;           // The highest offset given to Reach.
  uint64_t released_;         // The highest offset given to Release.
  Ending ending_ = Ending::kNotYet;
  std::optional<Trust> trust_;
  bool wants_trust_ = false;
  bool demanded_ = false;
  bool closed_ = false;
};

}  // namespace fastrec
