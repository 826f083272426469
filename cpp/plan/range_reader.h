// Gives records by number from a rank's contiguous range of files that are read from front to back.
// That serves compressed or remote files with no shuffle, and the block shuffle of order 1.
//
// A *lane* is one sequence of spans. It is wound on until the wanted record has come, and what it
// has passed is held until the order leaves that record's round; see EpochOrder.
#pragma once

#include <map>
#include <memory>

#include "source/source.h"

namespace fastrec {

// Calls of Fetch must come one at a time. Any thread may Cancel.
class RangeReader {
 public:
  // One of the order's extents.
  struct Extent {
    uint64_t first_number;  // In the selection.
    uint64_t lane;
    uint64_t file, first_record, last_record;
    uint64_t expiry;  // The position at which its round ends.
  };

  // While they hold less than `budget_bytes`, the lanes are wound ahead as fast as they are used.
  // So the next round is at hand when it begins.
  RangeReader(std::vector<std::shared_ptr<Source>> sources, std::vector<Extent> extents,
              uint64_t budget_bytes);

  // Copies the record to the run. No position below `floor` will be asked for any more.
  Record Fetch(uint64_t number, Location where, uint64_t floor, Pool& pool, Run& run);

  // Fetch in two steps, for a caller that needs only part of the record. That is valid until the
  // next Lend. NoteUse lets its lane read as many bytes ahead.
  const Record& Lend(uint64_t number, Location where, uint64_t floor, Pool& pool);
  void NoteUse(uint64_t bytes, uint64_t floor, Pool& pool);

  // Frees what is held, once no record will be asked for any more. As Fetch, one call at a time.
  void Finish();

  void Cancel();

 private:
  using Key = std::pair<uint64_t, uint64_t>;  // A file, and a record of it.

  struct Held {
    Run run;
    uint64_t expiry = 0, bytes = 0;
  };
  struct Lane {
    std::shared_ptr<Source> source;
    std::vector<Extent> extents{};  // By file and record.
    std::map<Key, Held> held{};     // By last record.
    int64_t credit = 0;             // The bytes used, less those read ahead.
    bool ended = false;
    std::exception_ptr error{};
  };

  static const Record* Find(const Lane& lane, Location where);
  uint64_t Wind(Lane& lane, uint64_t floor, Pool& pool);
  void DropExpired(uint64_t floor);

  std::vector<Lane> lanes_;
  Lane* lender_ = nullptr;       // Of the last record.
  std::vector<Extent> extents_;  // By number.
  const uint64_t budget_bytes_;
  uint64_t held_bytes_ = 0, first_expiry_ = kUnbounded;
  bool finished_ = false;
};

}  // namespace fastrec
