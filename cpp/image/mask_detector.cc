#include "image/mask_detector.h"

#include <algorithm>
#include <span>

namespace fastrec {
namespace {

// Handwritten digits of 28 x 28 pixels can have as few as five levels.
constexpr size_t kMostIconPixels = 32 * 32;

// These have no branches, so that the compiler vectorises them.

template <class Sample>
uint32_t CountJumps(const uint8_t* from, const uint8_t* to, size_t bytes) {
  uint32_t jumps = 0;
  for (size_t at = 0; at < bytes; at += sizeof(Sample)) {
    const Sample a = Load<Sample>(from + at), b = Load<Sample>(to + at);
    jumps += static_cast<Sample>(std::max(a, b) - std::min(a, b)) > 1;
  }
  return jumps;
}

template <class Sample>
uint32_t CountSlopes(const uint8_t* before, const uint8_t* middle, const uint8_t* after,
                     size_t bytes) {
  uint32_t slopes = 0;
  for (size_t at = 0; at < bytes; at += sizeof(Sample)) {
    const Sample a = Load<Sample>(before + at), c = Load<Sample>(after + at);
    const Sample b = Load<Sample>(middle + at), low = std::min(a, c), high = std::max(a, c);
    slopes += static_cast<uint32_t>((low < b) & (b < high));
  }
  return slopes;
}

}  // namespace

void MaskDetector::Begin(size_t width, size_t channels, bool sixteen_bits) {
  width_ = width;
  channels_ = channels;
  sixteen_bits_ = sixteen_bits;
  rows_ = jumps_ = slopes_ = level_count_ = 0;
  last_rows_.resize(2 * width * channels * (sixteen_bits ? 2 : 1));
}

void MaskDetector::Push(Rows<const uint8_t> rows, size_t count) {
  for (size_t row = 0; row < count && !SawPicture(); ++row) {
    sixteen_bits_ ? PushRow<uint16_t>(rows[row]) : PushRow<uint8_t>(rows[row]);
  }
}

template <class Sample>
void MaskDetector::PushRow(const uint8_t* row) {
  const size_t pixel = channels_ * sizeof(Sample), bytes = width_ * pixel;
  const uint8_t* above = &last_rows_[(rows_ + 1) % 2 * bytes];
  uint8_t* two_above = &last_rows_[rows_ % 2 * bytes];
  jumps_ += CountJumps<Sample>(row, row + pixel, bytes - pixel);
  if (width_ > 2) {
    slopes_ += CountSlopes<Sample>(row, row + pixel, row + 2 * pixel, bytes - 2 * pixel);
  }
  if (rows_ >= 1) jumps_ += CountJumps<Sample>(above, row, bytes);
  if (rows_ >= 2) slopes_ += CountSlopes<Sample>(two_above, above, row, bytes);
  if (rows_ == 0 || std::memcmp(above, row, bytes) != 0) NoteLevels<Sample>(row);
  std::memcpy(two_above, row, bytes);
  ++rows_;
}

template <class Sample>
void MaskDetector::NoteLevels(const uint8_t* row) {
  int32_t previous = -1;
  for (size_t at = 0; at < width_ * channels_ && level_count_ < kManyLevels; ++at) {
    const uint16_t level = Load<Sample>(row + at * sizeof(Sample));
    if (level == previous) continue;
    previous = level;
    const auto known = std::span(levels_).first(level_count_);
    if (std::ranges::find(known, level) == known.end()) levels_[level_count_++] = level;
  }
}

bool MaskDetector::SawPicture() const {
  return level_count_ == kManyLevels && slopes_ >= 16 && 4 * slopes_ >= jumps_;
}

bool MaskDetector::SawMask() const {
  if (16 * slopes_ < jumps_) return true;
  if (jumps_ == 0 || level_count_ == kManyLevels || rows_ * width_ <= kMostIconPixels) return false;
  const auto [lowest, highest] = std::ranges::minmax(std::span(levels_).first(level_count_));
  return static_cast<size_t>(highest - lowest) > 2 * level_count_;
}

}  // namespace fastrec
