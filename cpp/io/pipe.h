// Bytes that another thread inflates or downloads, on their way to the framing.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "base/buffer.h"
#include "io/byte_source.h"

namespace fastrec {

struct PipeError {  // Whoever fills this file's Pipe has failed, and knows why.
  uint64_t file;
};

// One thread fills it and one at a time reads. It holds what the reader has asked for and not
// released, and about `read_ahead` bytes more, so memory grows only as bytes arrive.
class Pipe final : public ByteSource {
 public:
  // kBroken: the compressed stream is damaged here. kError: the filler met an error.
  enum class Ending { kNotYet, kClean, kBroken, kError };

  Pipe(std::shared_ptr<Pool> pool, uint64_t file, uint64_t first_offset, uint64_t read_ahead,
       bool inflated = false);

  // The filler's side. AwaitDemand waits for Demand, and Push, having added a chunk, waits until
  // the reader is less than `read_ahead` behind. Both return false once the pipe is closed.
  bool AwaitDemand();
  bool Push(Bytes bytes);
  void End(Ending ending);

  // Push also returns while the reader waits in AwaitTrust. The filler then calls SetTrust, as it
  // does before it ends broken.
  bool wants_trust();
  void SetTrust(Trust trust);

  // The reader's side. Any thread may Close, which ends all waits and frees the chunks.
  void Demand();
  void Close();
  uint64_t Reach(uint64_t offset) override;
  void Read(uint64_t offset, uint64_t size, uint8_t* to) override;
  void Release(uint64_t offset) override;
  bool EndsBroken() override;
  uint64_t lookahead() const override { return 64 << 20; }  // It must hold all those bytes.
  bool inflated() const override { return inflated_; }
  Trust AwaitTrust() override;

 private:
  struct Chunk {
    Buffer buffer;
    uint64_t begin, end;
  };
  void DropReleased();

  const std::shared_ptr<Pool> pool_;
  const uint64_t file_;
  const uint64_t read_ahead_;
  const bool inflated_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Chunk> chunks_;
  uint64_t arrived_;   // The end of the bytes pushed.
  uint64_t wanted_;    // The highest offset given to Reach.
  uint64_t released_;  // The highest offset given to Release.
  Ending ending_ = Ending::kNotYet;
  std::optional<Trust> trust_;
  bool wants_trust_ = false;
  bool demanded_ = false;
  bool closed_ = false;
};

}  // namespace fastrec
