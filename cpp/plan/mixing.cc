#include "plan/mixing.h"

#include <numeric>
#include <stdexcept>

#include "base/bytes.h"
#include "base/random.h"

namespace fastrec {
namespace {

constexpr uint64_t kRowsMerged = 8192;  // At once, so that they stay in the cache.

}  // namespace

Mixing::Mixing(std::span<const uint64_t> weights) {
  for (const uint64_t weight : weights) sums_.push_back(sums_.back() + weight);
  if (sums_.back() == 0) throw std::invalid_argument("a mix needs a weight above 0");
}

Mixing::Split Mixing::SplitAt(Node node, uint64_t rows) const {
  const uint64_t weight = Weight(node);
  if (weight == 0) return {0, 0};
  const Uint128 scaled = Uint128{rows} * LeftWeight(node) + weight / 2;
  const auto left = static_cast<uint64_t>(scaled / weight);
  return {left, static_cast<uint64_t>(scaled) - left * weight};
}

uint64_t Mixing::RowsFrom(uint32_t source, uint64_t rows) const {
  for (Node node = root(); !node.is_leaf(); node = node.Towards(source)) {
    const uint64_t left = SplitAt(node, rows).left;
    rows = source < node.middle() ? left : rows - left;
  }
  return rows;
}

uint64_t Mixing::RowOf(uint32_t source, uint64_t own_row) const {
  return RowOf(root(), source, own_row);
}

// Solves SplitAt for the least number of rows that gives the source's side one more than `below`.
uint64_t Mixing::RowOf(Node node, uint32_t source, uint64_t own_row) const {
  if (node.is_leaf()) return own_row;
  const Node side = node.Towards(source);
  const uint64_t weight = Weight(node);
  const Uint128 below = Uint128{RowOf(side, source, own_row)} * weight;
  const uint64_t rounding = source < node.middle() ? weight - weight / 2 - 1 : weight / 2;
  return static_cast<uint64_t>((below + rounding) / Weight(side));
}

[[gnu::always_inline]] inline std::pair<uint32_t, uint64_t> Mixing::Follow(
    uint64_t at, Reached* progress) const {
  Node node = root();
  while (!node.is_leaf()) {
    auto& [rows, split, left_weight, weight] = progress[node.middle()];
    if (rows != at) [[unlikely]] {
      split = SplitAt(node, at);
      left_weight = LeftWeight(node);
      weight = Weight(node);
    }
    rows = at + 1;
    split.remainder += left_weight;
    if (split.remainder >= weight) {
      split.remainder -= weight;
      at = split.left++;
      node.end = node.middle();
    } else {
      at -= split.left;
      node.begin = node.middle();
    }
  }
  return {node.begin, at};
}

Mixing::Dealt Mixing::Deal(std::span<const uint64_t> batches, uint64_t batch_size) const {
  const uint32_t sources = root().end;
  Dealt dealt{{}, std::vector<std::vector<uint64_t>>(sources)};
  dealt.sources.resize(batches.size() * batch_size);
  uint32_t* source = dealt.sources.data();
  for (uint32_t each = 0; each < sources; ++each) {
    const auto share = static_cast<uint64_t>(Uint128{dealt.sources.size()} *
                                             Weight({each, each + 1}) / sums_.back());
    dealt.own_rows[each].reserve(share + share / 8 + 8);
  }

  std::vector<Reached> progress(sources);
  for (const uint64_t first : batches) {
    for (uint64_t row = first; row < first + batch_size; ++row) {
      const auto [from, own_row] = Follow(row, progress.data());
      *source++ = from;
      dealt.own_rows[from].push_back(own_row);
    }
  }
  return dealt;
}

std::vector<uint64_t> Mixing::RowsOfLanes(std::span<const Share> shares) const {
  std::vector<uint64_t> rows;
  uint64_t total = 0;
  for (const Share& share : shares) total += share.count;
  rows.reserve(total);
  std::vector<Range> runs;
  std::vector<uint64_t> scratch;
  Range alone;  // Steps that one rank has by itself, and so in the order's own order.
  auto add_alone = [&] {
    scratch.resize(alone.size());
    rows.resize(rows.size() + alone.size());
    Merge(root(), alone, rows.data() + rows.size() - alone.size(), scratch.data());
    alone = {};
  };
  for (const auto& [begin, step_end, first, count] : shares) {
    const uint64_t end = std::min(step_end, sums_.back()), last = std::min(first + count, end);
    const bool is_alone = first == begin && first + count == end;
    if (!is_alone || first != alone.end || alone.size() >= kRowsMerged) add_alone();
    if (is_alone) {
      alone = {alone.size() ? alone.begin : first, end};
    } else if (first == begin && last == end && first < last) {
      alone = {first, end};
      add_alone();
    } else if (first < last) {
      AddRuns(root(), {begin, end}, {first - begin, last - begin}, runs);
      while (!runs.empty()) {  // In turns, so that any part of the batch is mixed too.
        for (Range& run : runs) rows.push_back(run.begin++);
        std::erase_if(runs, [](Range run) { return run.size() == 0; });
      }
    }
    for (uint64_t row = std::max(first, end); row < first + count; ++row) rows.push_back(row);
  }
  add_alone();
  return rows;
}

// Writes the node's `rows` to `to`, numbered through the lanes. `spare` has as much room.
void Mixing::Merge(Node node, Range rows, uint64_t* to, uint64_t* spare) const {
  if (rows.size() == 0) return;
  if (node.is_leaf()) return std::iota(to, to + rows.size(), sums_[node.begin] + rows.begin);
  auto [first, remainder] = SplitAt(node, rows.begin);
  const Range left{first, SplitAt(node, rows.end).left};
  Merge({node.begin, node.middle()}, left, spare, to);
  Merge({node.middle(), node.end}, {rows.begin - left.begin, rows.end - left.end},
        spare + left.size(), to);
  const uint64_t left_weight = LeftWeight(node), weight = Weight(node), right = left.size();
  for (uint64_t at = 0, lefts = 0; at < rows.size(); ++at) {  // With no branch on the side.
    const uint64_t is_left = (remainder += left_weight) >= weight, mask = 0 - is_left;
    remainder -= weight & mask;
    to[at] = spare[(lefts & mask) | ((right + at - lefts) & ~mask)];
    lefts += is_left;
  }
}

// Of the node's `rows`, once they are sorted by lane, those at the places `wanted`.
void Mixing::AddRuns(Node node, Range rows, Range wanted, std::vector<Range>& runs) const {
  if (wanted.begin >= wanted.end) return;
  if (node.is_leaf()) {
    const uint64_t first = sums_[node.begin] + rows.begin;
    return runs.push_back({first + wanted.begin, first + wanted.end});
  }
  const Range left{SplitAt(node, rows.begin).left, SplitAt(node, rows.end).left};
  const uint64_t size = left.size();
  AddRuns({node.begin, node.middle()}, left, {wanted.begin, std::min(wanted.end, size)}, runs);
  AddRuns({node.middle(), node.end}, {rows.begin - left.begin, rows.end - left.end},
          {std::max(wanted.begin, size) - size, std::max(wanted.end, size) - size}, runs);
}

}  // namespace fastrec
