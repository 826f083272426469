// The order of a selection's records in one epoch, computed instead of stored. Saved states depend
// on it: it must never change.
//
// Extents of consecutive record numbers stand end to end, and are shuffled within *rounds* of
// consecutive positions. Local files make one round. Files that must be read from front to back
// make as many as it takes for each to fit in memory.
#pragma once

#include <optional>

#include "base/bytes.h"
#include "source/permutation.h"

namespace fastrec {

// Which of the parts that begin at `starts`, in rising order, holds `at`. Empty parts hold nothing.
size_t PartAt(std::span<const uint64_t> starts, uint64_t at);

// Immutable.
class EpochOrder {
 public:
  // `rounds` has the first position of each, and then the end. With no `key` nothing is shuffled.
  // `in_lanes` says that many rounds are read side by side, so each must be quick to come back to.
  EpochOrder(std::span<const Range> extents, std::vector<uint64_t> rounds,
             std::optional<uint64_t> key, bool in_lanes = false);

  uint64_t size() const { return starts_.back(); }
  const std::vector<uint64_t>& rounds() const { return rounds_; }

  // A key for the `n`-th shuffle of something else in this epoch, if the order is shuffled.
  std::optional<uint64_t> KeyFor(uint64_t n) const;

  // The order of the records' rows, in the same rounds. `starts` has the number of rows before each
  // record, and then that of all. No round may end within an extent.
  EpochOrder Expanded(std::span<const uint64_t> starts) const;

  // One thread's way through an order. It keeps the permutation of the round that it is in.
  class Walker {
   public:
    explicit Walker(const EpochOrder& order) : order_(order) {}

    // Replaces each position by the number that stands there. The positions must not fall.
    void Apply(std::span<uint64_t> positions);
    void Fill(Range positions, std::vector<uint64_t>& numbers);

   private:
    void Shuffle(std::span<uint64_t> positions);

    const EpochOrder& order_;
    Range round_;
    std::optional<Permutation> permutation_;
  };

 private:
  std::vector<uint64_t> firsts_;     // Each extent's first number.
  std::vector<uint64_t> starts_{0};  // Its first position, and then the end.
  std::vector<uint64_t> rounds_;
  std::optional<uint64_t> key_;
  bool in_lanes_;
};

}  // namespace fastrec
