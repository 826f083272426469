#include "plan/epoch_order.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "base/random.h"

namespace fastrec {
namespace {

constexpr size_t kPositionsAtOnce = 2048;  // They stay in the first cache while they are permuted.

}  // namespace

size_t PartAt(std::span<const uint64_t> starts, uint64_t at) {
  return static_cast<size_t>(std::upper_bound(starts.begin(), starts.end(), at) - starts.begin() -
                             1);
}

EpochOrder::EpochOrder(std::span<const Range> extents, std::vector<uint64_t> rounds,
                       std::optional<uint64_t> key, bool in_lanes)
    : rounds_(std::move(rounds)), key_(key), in_lanes_(in_lanes) {
  for (const Range extent : extents) {
    firsts_.push_back(extent.begin);
    starts_.push_back(starts_.back() + extent.size());
  }
  if (rounds_.empty() || rounds_.front() != 0 || rounds_.back() != size()) {
    throw std::invalid_argument("the rounds must cover the extents");
  }
}

std::optional<uint64_t> EpochOrder::KeyFor(uint64_t n) const {
  if (!key_) return std::nullopt;
  return Random(Random(~*key_).Next() ^ n).Next();
}

EpochOrder EpochOrder::Expanded(std::span<const uint64_t> starts) const {
  std::vector<Range> extents;
  std::vector<uint64_t> before{0}, rounds;
  for (size_t at = 0; at < firsts_.size(); ++at) {
    const uint64_t end = firsts_[at] + starts_[at + 1] - starts_[at];
    if (end >= starts.size()) throw std::invalid_argument("each record needs a start");
    extents.push_back({starts[firsts_[at]], starts[end]});
    before.push_back(before.back() + extents.back().size());
  }
  for (const uint64_t position : rounds_) rounds.push_back(before[PartAt(starts_, position)]);
  return {extents, std::move(rounds), key_, in_lanes_};
}

void EpochOrder::Walker::Apply(std::span<uint64_t> positions) {
  if (positions.empty()) return;
  if (positions.back() >= order_.size()) throw std::out_of_range("a position lies past the end");
  if (order_.key_) Shuffle(positions);
  if (order_.firsts_.size() == 1 && order_.firsts_[0] == 0) return;
  Range extent;
  uint64_t shift = 0;
  for (uint64_t& position : positions) {
    if (position - extent.begin >= extent.size()) {
      const size_t at = PartAt(order_.starts_, position);
      extent = {order_.starts_[at], order_.starts_[at + 1]};
      shift = order_.firsts_[at] - extent.begin;
    }
    position += shift;
  }
}

void EpochOrder::Walker::Fill(Range positions, std::vector<uint64_t>& numbers) {
  numbers.resize(positions.size());
  std::iota(numbers.begin(), numbers.end(), positions.begin);
  Apply(numbers);
}

void EpochOrder::Walker::Shuffle(std::span<uint64_t> positions) {
  while (!positions.empty()) {
    if (positions[0] < round_.begin || positions[0] >= round_.end) {
      const size_t round = PartAt(order_.rounds_, positions[0]);
      round_ = {order_.rounds_[round], order_.rounds_[round + 1]};
      // A single round is the permutation that a Reader of as many records has.
      const uint64_t key = round == 0 ? *order_.key_ : Random(*order_.key_ ^ round).Next();
      permutation_.emplace(
          round_.size(), key,
          order_.in_lanes_ ? Permutation::kSmallTable : Permutation::kLargestTable);
    }
    const auto next = positions.first(std::min(positions.size(), kPositionsAtOnce));
    const std::span some(next.begin(), std::lower_bound(next.begin(), next.end(), round_.end));
    for (uint64_t& position : some) position -= round_.begin;
    permutation_->Apply(some);
    for (uint64_t& position : some) position += round_.begin;
    positions = positions.subspan(some.size());
  }
}

}  // namespace fastrec
