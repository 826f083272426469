#include "plan/mixing.h"

#include <stdexcept>

#include "base/bytes.h"

namespace fastrec {
namespace {

__extension__ using Wide = unsigned __int128;

}  // namespace

Mixing::Mixing(std::span<const uint64_t> weights) {
  for (const uint64_t weight : weights) sums_.push_back(sums_.back() + weight);
  if (sums_.back() == 0) throw std::invalid_argument("a mix needs a weight above 0");
}

Mixing::Split Mixing::SplitAt(Node node, uint64_t rows) const {
  const uint64_t weight = Weight(node);
  if (weight == 0) return {0, 0};
  const Wide scaled = Wide{rows} * LeftWeight(node) + weight / 2;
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
  const Wide below = Wide{RowOf(side, source, own_row)} * weight;
  const uint64_t rounding = source < node.middle() ? weight - weight / 2 - 1 : weight / 2;
  return static_cast<uint64_t>((below + rounding) / Weight(side));
}

Mixing::Dealt Mixing::Deal(std::span<const uint64_t> batches, uint64_t batch_size) const {
  const uint32_t sources = root().end;
  Dealt dealt{{}, std::vector<std::vector<uint64_t>>(sources)};
  dealt.sources.resize(batches.size() * batch_size);
  uint32_t* source = dealt.sources.data();
  for (uint32_t each = 0; each < sources; ++each) {
    const auto share =
        static_cast<uint64_t>(Wide{dealt.sources.size()} * Weight({each, each + 1}) / sums_.back());
    dealt.own_rows[each].reserve(share + share / 8 + 8);
  }

  // Each node goes on from the last row that reached it, and divides only after a gap.
  struct Reached {
    uint64_t rows = kUnbounded;
    Split split{};
    uint64_t left_weight = 0, weight = 0;
  };
  std::vector<Reached> progress(sources);
  for (const uint64_t first : batches) {
    for (uint64_t row = first; row < first + batch_size; ++row) {
      Node node = root();
      uint64_t at = row;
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
      *source++ = node.begin;
      dealt.own_rows[node.begin].push_back(at);
    }
  }
  return dealt;
}

}  // namespace fastrec
