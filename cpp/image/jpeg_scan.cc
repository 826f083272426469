#include "image/jpeg_scan.h"

#include <algorithm>

namespace fastrec {
namespace {

constexpr size_t kSteps = 16;  // Between two looks at whether the lanes have arrived.
constexpr uint32_t kLongestPart = 8 * 8192, kShortestPart = 8 * 256;
constexpr uint32_t kOverlap = 8 * 128;  // Mostly enough for the next lane to fall into step.
constexpr size_t kLaneBlocks = (kLongestPart + kOverlap) / 16;
constexpr size_t kLaneRoom = kLaneBlocks + 2 * kSteps + 2;
constexpr size_t kPadding = 2 * kSteps * kMostStepBits / 8 + 8;

uint32_t Start(uint32_t position) { return position & ~kBrokenBlock; }

}  // namespace

bool JpegScan::Find(const JpegKernels& kernels, Bytes stored,
                    std::span<const HuffmanTables* const> mcu, size_t interval, size_t wanted_mcus,
                    size_t all_mcus) {
  // A block takes two bits at least, so a header alone cannot claim much memory.
  if (stored.size > kMostBytes || wanted_mcus * mcu.size() > 4 * stored.size) return false;
  kernels_ = &kernels;
  const bool has_restarts = interval != 0 && interval < wanted_mcus;
  Unstuff(stored, has_restarts);
  LinkStates(mcu);
  found_.resize((kLanes + 1) * kLaneRoom);
  positions_.clear();
  if (has_restarts) return FindBetweenRestarts(interval * mcu.size(), wanted_mcus * mcu.size());
  return FindByGuessing(0, ends_[0], wanted_mcus * mcu.size(),
                        (interval ? std::min(interval, all_mcus) : all_mcus) * mcu.size());
}

// In a scan, 0xff is followed by 0, or else starts a marker.
void JpegScan::Unstuff(Bytes stored, bool has_restarts) {
  data_.resize(std::max(data_.size(), stored.size + kPadding));
  ends_.clear();
  uint8_t* to = data_.data();
  for (const uint8_t *from = stored.data, *const end = stored.end();;) {
    const auto* mark =
        static_cast<const uint8_t*>(std::memchr(from, 0xff, static_cast<size_t>(end - from)));
    to = std::copy(from, mark ? mark : end, to);
    from = mark ? mark + 1 : end;
    if (from != end && *from == 0) [[likely]] {
      *to++ = 0xff;
      ++from;
      continue;
    }
    while (from != end && *from == 0xff) ++from;
    const bool restarts = has_restarts && from != end && *from++ == 0xd0 + ends_.size() % 8;
    ends_.push_back(8 * static_cast<uint32_t>(to - data_.data()));
    if (!restarts) break;
  }
  std::fill_n(to, kPadding, 0);
}

void JpegScan::LinkStates(std::span<const HuffmanTables* const> mcu) {
  const bool alike = std::ranges::count(mcu, mcu[0]) == std::ssize(mcu);
  turns_ = alike ? 1 : mcu.size();
  for (size_t turn = 0; turn < turns_; ++turn) {
    const HuffmanTables& own = *mcu[turn];
    LaneState &start = states_[2 * turn], &within = states_[2 * turn + 1];
    const Skip* const later = own.from_within.data();
    within = {later,
              later,
              {&within, &states_[2 * ((turn + 1) % turns_)]},
              0,
              0,
              own.dc.data(),
              own.ac.symbols.data()};
    start = within;
    start.first = own.from_start.data();
    start.end_bits = mcu[(turn + turns_ - 1) % turns_]->end_bits;
    start.is_start = 1;
  }
}

// Sets each part's `found`: the blocks from its beginning on, up to one at or past its end unless
// they are too many. All but the last have been read to their ends.
void JpegScan::Walk(std::span<Part> parts, size_t first_lane) {
  std::array<Lane, kLanes> lanes, arrived;
  std::array<bool, kLanes> has_arrived{};
  const size_t count = parts.size() == 1 ? 1 : kLanes;
  auto first_of = [&](size_t at) { return &found_[(first_lane + at) * kLaneRoom]; };
  for (size_t at = 0; at < count; ++at) {
    const Part& part = parts[std::min(at, parts.size() - 1)];
    *first_of(at) = part.begin;
    lanes[at] = {&states_[2 * part.turn], first_of(at) + 1, part.begin, 0};
  }
  for (size_t left = count; left != 0;) {
    (count == 1 ? kernels_->find_blocks_singly : kernels_->find_blocks)(data(), lanes.data(),
                                                                        kSteps);
    for (size_t at = 0; at < count; ++at) {
      Part& part = parts[std::min(at, parts.size() - 1)];
      Lane& lane = lanes[at];
      if (has_arrived[at]) {
        lane = arrived[at];  // It marks time, beyond what counts.
        continue;
      }
      const auto found = static_cast<size_t>(lane.found - first_of(at));
      if (Start(lane.found[-1]) < part.end && found <= std::min(part.most, kLaneBlocks)) continue;
      part.found = {first_of(at), found};
      arrived[at] = lane = {states_.data(), lane.found + 1, part.begin, 0};
      has_arrived[at] = true;
      --left;
    }
  }
}

// Appends the first `wanted` blocks of an interval that has `all`, and the position after them.
bool JpegScan::FindByGuessing(uint32_t begin, uint32_t end, size_t wanted, size_t all) {
  const size_t first = positions_.size();
  positions_.push_back(begin);
  for (size_t done = 0; done < wanted; done = positions_.size() - first - 1) {
    const uint32_t from = Start(positions_.back());
    if (from >= end) return false;
    const uint64_t bits = uint64_t{end - from} * (wanted - done) / (all - done);
    const uint64_t rounds = bits / (kLanes * kLongestPart) + 1;
    const auto part_bits = std::max(static_cast<uint32_t>(bits / rounds / kLanes), kShortestPart);
    std::array<Part, kLanes> parts;
    size_t count = 0;
    for (uint32_t at = from; at < end && count < kLanes; at += part_bits, ++count) {
      parts[count] = {at, std::min(at + part_bits + kOverlap, end), count ? 0 : done % turns_,
                      kUnbounded};
    }
    Walk({parts.data(), count}, 0);
    for (size_t at = 0; at < count && Join(parts[at], end, first);) ++at;
  }
  positions_.resize(first + wanted + 1);
  return Start(positions_.back()) <= end;
}

// Appends a part's blocks from the last one that is known to be true. Reads on by itself until the
// part has that one too, or has ended. Returns false at the end of the interval.
bool JpegScan::Join(const Part& part, uint32_t end, size_t first) {
  auto append = [&](std::span<const uint32_t> found) {
    positions_.pop_back();
    positions_.insert(positions_.end(), found.begin(), found.end());
  };
  for (size_t at = 0;;) {
    const uint32_t last = Start(positions_.back());
    const size_t turn = (positions_.size() - first - 1) % turns_;
    while (at < part.found.size() && Start(part.found[at]) < last) ++at;
    if (at == part.found.size() || last >= end) return last < end;
    if (Start(part.found[at]) == last && (part.turn + at) % turns_ == turn) {
      append(part.found.subspan(at));
      return true;
    }
    Part bridge{last, last + 1, turn, kUnbounded};
    Walk({&bridge, 1}, kLanes);
    append(bridge.found);
  }
}

bool JpegScan::FindBetweenRestarts(size_t interval_blocks, size_t wanted) {
  const size_t intervals = (wanted + interval_blocks - 1) / interval_blocks;
  if (ends_.size() < intervals) return false;
  std::array<Part, kLanes> parts;
  for (size_t number = 0; number < intervals; ++number) {
    auto part_of = [&](size_t at) {
      return Part{at ? ends_[at - 1] : 0, ends_[at], 0,
                  std::min(interval_blocks, wanted - at * interval_blocks)};
    };
    Part& part = parts[number % kLanes];
    if (interval_blocks > kLaneBlocks) {
      part = part_of(number);
      if (!FindByGuessing(part.begin, part.end, part.most, interval_blocks)) return false;
    } else {
      if (number % kLanes == 0) {
        const size_t count = std::min(kLanes, intervals - number);
        for (size_t at = 0; at < count; ++at) parts[at] = part_of(number + at);
        Walk({parts.data(), count}, 0);
      }
      if (part.found.size() <= part.most) return false;
      positions_.insert(positions_.end(), part.found.data(), part.found.data() + part.most + 1);
    }
    // Zeros may pad an interval. Anything else is pixels that went astray.
    const uint32_t after = Start(positions_.back());
    if (after > part.end) return false;
    if (number + 1 == intervals) break;
    if (std::any_of(data() + (after + 7) / 8, data() + part.end / 8, std::identity())) return false;
    positions_.pop_back();
  }
  return true;
}

}  // namespace fastrec
