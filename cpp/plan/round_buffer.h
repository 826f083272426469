// The shuffle buffer of one epoch: for each lane that a rank uses, its current round and the next.
//
// Any record may be asked for at any time. One whose round has been let go is only slow, as that
// is loaded again. A local plain file's round is read by the first thread that needs it. Others are
// queued for *loaders*, which are Python threads that download and inflate.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "source/round.h"

namespace fastrec {

// Thread-safe, but Finders must come in the order of the records.
class RoundBuffer {
 public:
  struct File {
    FileInfo info;                       // With no path, its rounds are left to the loaders.
    std::shared_ptr<const Index> index;  // Only those may do without.
    uint64_t records, bytes;
    uint64_t first_round, round_records;  // Rounds are numbered through all files.
  };

  // A round, and how far its loading has come.
  struct Slot {
    Slot(Round::Extent extent, Checks checks, uint64_t in_lane)
        : round(extent, checks), lane(in_lane) {}

    Round round;
    const uint64_t lane;
    std::atomic<bool> claimed{false}, done{false};
    std::exception_ptr error;
  };
  using Slots = std::vector<std::shared_ptr<Slot>>;

  // `order` has the rounds of one lane after another, and `lanes` where each lane starts in that,
  // and then the end. A lane keeps `kept` rounds before its latest.
  RoundBuffer(std::vector<File> files, std::vector<uint64_t> order, std::vector<uint64_t> lanes,
              uint64_t kept, Checks checks, std::shared_ptr<Pool> pool);

  struct Place {
    uint32_t turn, lane;  // Its turn is its place in the order.
  };

  // Finds the rounds of many records under one lock. It adds each to `slots`, which keeps it alive.
  class Finder {
   public:
    Finder(RoundBuffer& buffer, Slots& slots);
    ~Finder();
    const Round& RoundOf(const Record& record) {
      const File& file = buffer_.FileOf(record.file);
      const Place place = buffer_.places_[file.first_round + record.number / file.round_records];
      const Found& found = found_[place.lane];
      return found.round && found.turn == place.turn ? *found.round : Find(place);
    }

   private:
    struct Found {
      const Round* round = nullptr;
      uint32_t turn = 0;
    };
    const Round& Find(Place place);

    std::vector<Found> found_;  // The last of each lane.
    RoundBuffer& buffer_;
    Slots& slots_;
    const std::lock_guard<std::mutex> lock_;
  };

  // Has the loaders start on the round of this record, unless its lane has begun. The record is
  // numbered through all files.
  void Prime(uint64_t record);

  // Reads a local round, unless another thread has begun to.
  void Help(Slot& slot);

  // Throws what its loading has met.
  void Await(Slot& slot);

  // For loaders. Each lane's rounds come one at a time. Null once the buffer is closed.
  std::shared_ptr<Slot> NextToLoad();
  void Finish(Slot& slot, std::exception_ptr error);
  Pool& pool() { return *pool_; }

  void Release();  // Frees what is held.
  void Close();    // Also ends all waits.

 private:
  struct Lane {
    std::map<uint64_t, std::shared_ptr<Slot>> held;  // By their turns.
    std::optional<uint64_t> latest;                  // The highest turn that has been used.
    bool is_loading = false;
  };

  const File& FileOf(uint64_t number) const { return files_[number - files_[0].info.number]; }
  const std::shared_ptr<Slot>& Use(Place place);
  const std::shared_ptr<Slot>& Held(Place place, bool is_urgent);

  const std::vector<File> files_;
  const std::vector<uint64_t> order_, lane_starts_;
  std::vector<Place> places_;     // Of each round.
  std::vector<uint64_t> firsts_;  // Each file's first record.
  const uint64_t kept_;
  const Checks checks_;
  const std::shared_ptr<Pool> pool_;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable loaded_, queued_;
  std::vector<Lane> lanes_;
  std::deque<std::shared_ptr<Slot>> queue_;
  bool has_queued_ = false, closed_ = false;
};

}  // namespace fastrec
