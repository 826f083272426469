#include "image/resizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

namespace fastrec {
namespace {

// A window's resized rows are held if they take at most so many bytes, or so many times the output.
constexpr size_t kMostHeldBytes = 8 << 20, kMostHeldOutputs = 8;

constexpr size_t RoundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

template <size_t kPixelBytes>
void Pick(const uint8_t* row, const uint32_t* pixels, size_t count, uint8_t* to) {
  for (size_t x = 0; x < count; ++x) {
    std::memcpy(to + x * kPixelBytes, row + pixels[x] * kPixelBytes, kPixelBytes);
  }
}

// Lanczos's filter with three lobes, from the series of one sine. A library's would be slower, and
// might round otherwise on another system.
double Lanczos(double distance) {
  const double angle = distance * std::numbers::pi / 3, square = angle * angle;
  double sinc = 1;
#pragma GCC unroll 8
  for (int term = 16; term != 0; term -= 2) sinc = 1 - sinc * square * (1.0 / (term * (term + 1)));
  return sinc * sinc * (1 - sinc * sinc * square * (4.0 / 3));
}

// Pillow's filters, at a distance within their radius.
double HeightOf(ImageOptions::Resample resample, double distance) {
  if (resample == ImageOptions::Resample::kBilinear) return 1 - distance;
  if (resample == ImageOptions::Resample::kLanczos) return Lanczos(distance);
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return ((2.5 - 0.5 * distance) * distance - 4) * distance + 2;
}

}  // namespace

Interval::Interval(Extent extent, double reach, uint32_t stored)
    : Extent(extent),
      first(static_cast<uint32_t>(std::clamp(begin - reach, 0.0, stored - 1.0))),
      count(static_cast<uint32_t>(
                std::clamp(std::ceil(begin + length + reach), first + 1.0, 1.0 * stored)) -
            first) {}

// Each output takes the pixel under its centre.
void Resizer::Filter::MakeNearest(Interval in, uint32_t outputs, bool reversed) {
  taps = 0;
  firsts.resize(outputs);
  for (uint32_t at = 0; at < outputs; ++at) {
    const double centre = in.begin - in.first + (at + 0.5) * in.length / outputs;
    firsts[reversed ? outputs - 1 - at : at] =
        std::min(static_cast<uint32_t>(centre), in.count - 1);
  }
}

void Resizer::Filter::MakeBlending(ImageOptions::Resample resample, Interval in, uint32_t outputs,
                                   bool reversed) {
  const double scale = in.length / outputs, stretch = std::max(scale, 1.0), inputs = in.count;
  const double radius = RadiusOf(resample) * stretch, shrink = 1 / stretch;
  taps = RoundUp(static_cast<size_t>(std::min(std::ceil(2 * radius), inputs)), 4);
  firsts.assign(RoundUp(outputs, 4), 0);
  counts.resize(outputs);
  weights.assign(firsts.size() * taps, 0);
  heights.resize(taps);
  for (uint32_t at = 0; at < outputs; ++at) {
    const double centre = in.begin - in.first + (at + 0.5) * scale;
    const auto first = static_cast<uint32_t>(std::max(centre - radius + 0.5, 0.0));
    const auto end = static_cast<uint32_t>(std::min(centre + radius + 0.5, inputs));
    const auto count = static_cast<uint32_t>(std::min<size_t>(end - first, taps));
    double total = 0, so_far = 0;
    for (uint32_t tap = 0; tap < count; ++tap) {
      total += heights[tap] = HeightOf(resample, std::abs(first + tap + 0.5 - centre) * shrink);
    }

    // Rounding the running sum, and not each weight, makes them add up exactly. It is kept above
    // zero, so that the cast rounds down.
    const uint32_t output = reversed ? outputs - 1 - at : at;
    const double unit = (1 << kWeightBits) / total;
    int32_t given = 1 << kWeightBits;
    for (uint32_t tap = 0; tap < count; ++tap) {
      const auto due =
          static_cast<int32_t>((so_far += heights[tap]) * unit + ((1 << kWeightBits) + 0.5));
      weights[output * taps + tap] = static_cast<int16_t>(due - std::exchange(given, due));
    }
    firsts[output] = first;
    counts[output] = count;
  }
}

void Resizer::Begin(const ImageOptions& options, Interval rows, Interval columns, ImageSize size,
                    bool flip, Rows<uint8_t> out, MaskDetector* detector) {
  detector_ = detector;
  if (detector) detector->Begin(columns.count, options.channels, options.sixteen_bits);
  sums_.clear();
  size_ = size;
  channels_ = options.channels;
  pixel_bytes_ = channels_ * (options.sixteen_bits ? 2 : 1);
  input_width_ = columns.count;
  out_ = out;
  rows_pushed_ = rows_written_ = 0;
  const bool same_size = IsCopy(rows, columns, size);
  picks_ = options.resample == ImageOptions::Resample::kNearest || same_size;
  copies_ = same_size && !flip;
  if (copies_) return;
  if (picks_) {
    across_.MakeNearest(columns, size.width, flip);
    down_.MakeNearest(rows, size.height, false);
    return;
  }
  across_.MakeBlending(options.resample, columns, size.width, flip);
  down_.MakeBlending(options.resample, rows, size.height, false);
  // With room for the kernels to overshoot, and a row more since they blend in pairs.
  const size_t stride = RoundUp(across_.firsts.size() * pixel_bytes_ + 32, 32);
  size_t held = rows.count;
  if (held * stride > kMostHeldBytes && held > kMostHeldOutputs * size.height) {
    held = 1;
    sums_.assign(size_t{size.height} * size.width * channels_, kHalfWeight);
  }
  memory_.resize(std::max(memory_.size(), stride * (held + 1)));
  resized_ = {memory_.data(), stride};
}

size_t Resizer::readable_bytes() const {
  return (input_width_ + (picks_ ? 0 : across_.taps)) * pixel_bytes_ + 16;
}

void Resizer::Push(Rows<const uint8_t> rows, size_t count) {
  const size_t first = std::exchange(rows_pushed_, rows_pushed_ + count);
  if (detector_) detector_->Push(rows, count);
  if (copies_) {
    for (size_t row = 0; row < count; ++row)
      std::memcpy(out_[first + row], rows[row], size_.width * pixel_bytes_);
  } else if (picks_) {
    for (; rows_written_ < size_.height && down_.firsts[rows_written_] < rows_pushed_;
         ++rows_written_) {
      PickPixels(rows[down_.firsts[rows_written_] - first], out_[rows_written_]);
    }
  } else if (sums_.empty()) {
    ResizeAcross(rows, count, resized_[first]);
  } else {
    for (size_t row = 0; row < count; ++row) {
      ResizeAcross({rows[row], rows.stride}, 1, resized_[0]);
      pixel_bytes_ == channels_ ? AddToSums<uint8_t>(first + row)
                                : AddToSums<uint16_t>(first + row);
    }
  }
}

void Resizer::Rewind() {
  rows_pushed_ = rows_written_ = 0;
  std::ranges::fill(sums_, kHalfWeight);
}

void Resizer::ResizeAcross(Rows<const uint8_t> rows, size_t count, uint8_t* to) const {
  const auto resize =
      pixel_bytes_ == channels_ ? kernels_->resize_rows : ResizeRowsPortably<uint16_t>;
  resize(rows, count, channels_, across_.view(), {to, resized_.stride});
}

// Adds the one resized row that is held to each output row that it has a weight in.
template <class Sample>
void Resizer::AddToSums(size_t input_row) {
  const size_t samples = size_.width * channels_;
  const uint8_t* const from = resized_[0];
  for (size_t row = rows_written_; row < size_.height && down_.firsts[row] <= input_row; ++row) {
    const size_t tap = input_row - down_.firsts[row];
    if (tap >= down_.counts[row]) {
      if (row == rows_written_) ++rows_written_;
      continue;
    }
    const int16_t weight = down_.weights[row * down_.taps + tap];
    int32_t* const sums = &sums_[row * samples];
    for (size_t at = 0; at < samples; ++at) {
      sums[at] += weight * Load<Sample>(from + at * sizeof(Sample));
    }
  }
}

template <class Sample>
void Resizer::StoreSums() {
  const int32_t* sum = sums_.data();
  for (size_t row = 0; row < size_.height; ++row) {
    for (size_t at = 0; at < size_.width * channels_; ++at) {
      Store(out_[row] + at * sizeof(Sample), SampleOf<Sample>(*sum++));
    }
  }
}

void Resizer::Finish() {
  if (picks_) return;
  if (!sums_.empty())
    return pixel_bytes_ == channels_ ? StoreSums<uint8_t>() : StoreSums<uint16_t>();
  const auto blend = pixel_bytes_ == channels_ ? kernels_->blend_rows : BlendRowsPortably<uint16_t>;
  for (size_t row = 0; row < size_.height; ++row) {
    blend({resized_[down_.firsts[row]], resized_.stride}, RoundUp(down_.counts[row], 2),
          &down_.weights[row * down_.taps], size_.width * pixel_bytes_, out_[row]);
  }
}

void Resizer::PickPixels(const uint8_t* row, uint8_t* to) const {
  constexpr std::array kBySize{Pick<1>, Pick<2>, Pick<3>, Pick<4>,
                               Pick<5>, Pick<6>, Pick<7>, Pick<8>};
  kBySize[pixel_bytes_ - 1](row, across_.firsts.data(), size_.width, to);
}

}  // namespace fastrec
