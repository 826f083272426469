// Which source each row of a mix comes from. Saved states depend on it: it must never change.
//
// The sources are the leaves of a balanced tree. Of the first n rows that reach a node, its left
// side gets n times its share of the weight, rounded. So a source is never further from its own
// share than half a row for each level, and any row can be found without those before it.
#pragma once

#include "plan/epoch_order.h"

namespace fastrec {

// Immutable. A source's own rows are counted from 0 and through all of its epochs.
class Mixing {
 public:
  // The weights must add up to more than 0, and less than 2^62.
  explicit Mixing(std::span<const uint64_t> weights);

  // How many of the first `rows` rows are the source's.
  uint64_t RowsFrom(uint32_t source, uint64_t rows) const;

  // The inverse: the row of one of them. The source's weight must not be 0.
  uint64_t RowOf(uint32_t source, uint64_t own_row) const;

  struct Dealt {
    std::vector<uint32_t> sources;                // Of each row.
    std::vector<std::vector<uint64_t>> own_rows;  // Of each source.
  };
  // The rows of some batches, given by their first rows.
  Dealt Deal(std::span<const uint64_t> batches, uint64_t batch_size) const;

  // One rank's part of a step: `count` of the rows from `begin` up to `end`, as from `first` on.
  struct Share {
    uint64_t begin, end, first, count;
  };
  // For sources that are lanes, and whose weights are their numbers of rows: the rows of some
  // shares, numbered through the lanes in turn. A step's rows are dealt to the ranks in that order,
  // so a rank keeps to the same few lanes. Rows past the last are padding, and keep their numbers.
  std::vector<uint64_t> RowsOfLanes(std::span<const Share> shares) const;

 private:
  // Stands over the sources from `begin` up to `end`. Each node has the index of its middle source.
  struct Node {
    uint32_t begin, end;
    uint32_t middle() const { return (begin + end) / 2; }
    bool is_leaf() const { return end - begin == 1; }
    Node Towards(uint32_t source) const {
      return source < middle() ? Node{begin, middle()} : Node{middle(), end};
    }
  };
  struct Split {
    uint64_t left, remainder;
  };

  // Each node goes on from the last row that reached it, and divides only after a gap.
  struct Reached {
    uint64_t rows = kUnbounded;
    Split split{};
    uint64_t left_weight = 0, weight = 0;
  };

  // The source of a row, and its own number there.
  std::pair<uint32_t, uint64_t> Follow(uint64_t row, Reached* progress) const;
  void Merge(Node node, Range rows, uint64_t* to, uint64_t* spare) const;
  void AddRuns(Node node, Range rows, Range wanted, std::vector<Range>& runs) const;

  Node root() const { return {0, static_cast<uint32_t>(sums_.size() - 1)}; }
  uint64_t Weight(Node node) const { return sums_[node.end] - sums_[node.begin]; }
  uint64_t LeftWeight(Node node) const { return sums_[node.middle()] - sums_[node.begin]; }
  Split SplitAt(Node node, uint64_t rows) const;
  uint64_t RowOf(Node node, uint32_t source, uint64_t own_row) const;

  std::vector<uint64_t> sums_{0};  // The weight before each source, and then of all.
};

}  // namespace fastrec
