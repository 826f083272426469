#include "image/window.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"

namespace fastrec {
namespace {

double Uniform(Random& random, double low, double high) {
  return low + (high - low) * (static_cast<double>(random.Next() >> 11) * 0x1p-53);
}

int32_t Side(double length, int32_t most) {
  return static_cast<int32_t>(std::clamp<double>(std::round(length), 1, most));
}

// `fraction` of the largest central window whose width is `ratio` times its height.
void Center(double ratio, double fraction, Geometry& window) {
  const double height =
      fraction * std::min<double>(window.stored_height, window.stored_width / ratio);
  window.height = Side(height, window.stored_height);
  window.width = Side(height * ratio, window.stored_width);
  window.top = (window.stored_height - window.height) / 2;
  window.left = (window.stored_width - window.width) / 2;
}

// torchvision's law: a uniform share of the area and a log-uniform ratio, until the window fits.
void DrawResized(const ImageOptions& options, Random& random, Geometry& window) {
  const double height = window.stored_height, width = window.stored_width;
  const auto [lowest, highest] = options.ratio;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = height * width * Uniform(random, options.scale[0], options.scale[1]);
    const double ratio = std::exp(Uniform(random, std::log(lowest), std::log(highest)));
    const double rows = std::round(std::sqrt(area / ratio));
    const double columns = std::round(std::sqrt(area * ratio));
    if (rows < 1 || rows > height || columns < 1 || columns > width) continue;
    window.height = static_cast<int32_t>(rows);
    window.width = static_cast<int32_t>(columns);
    window.top = static_cast<int32_t>(random.Below(static_cast<uint64_t>(height - rows) + 1));
    window.left = static_cast<int32_t>(random.Below(static_cast<uint64_t>(width - columns) + 1));
    return;
  }
  Center(std::clamp(width / height, lowest, highest), 1, window);
}

// Moves a window's start and length from an axis of `from` pixels to one of `to`.
void Rescale(int32_t from, int32_t to, int32_t& start, int32_t& length) {
  const double factor = double{1} * to / from, end = (start + length) * factor;
  start = std::min(static_cast<int32_t>(std::round(start * factor)), to - 1);
  length = Side(end - start, to - start);
}

}  // namespace

Geometry DrawGeometry(const ImageOptions& options, ImageSize stored, uint64_t key) {
  const auto height = static_cast<int32_t>(stored.height),
             width = static_cast<int32_t>(stored.width);
  Random random(key);
  const bool heads = random.Next() >> 63;
  Geometry geometry{0, 0, height, width, options.flip && heads, height, width};
  if (options.crop == ImageOptions::Crop::kRandomResized) DrawResized(options, random, geometry);
  if (options.crop == ImageOptions::Crop::kCenter) {
    Center(double{1} * options.size->width / options.size->height, options.fraction, geometry);
  }
  return geometry;
}

bool SameProportions(const Geometry& one, const Geometry& other) {
  const int64_t gap = int64_t{one.stored_height} * other.stored_width -
                      int64_t{one.stored_width} * other.stored_height;
  // Rounding moves each side of the smaller one by less than a pixel.
  return std::abs(gap) <
         std::max(one.stored_height + one.stored_width, other.stored_height + other.stored_width);
}

Geometry Rescaled(const Geometry& geometry, ImageSize stored) {
  Geometry scaled = geometry;
  scaled.stored_height = static_cast<int32_t>(stored.height);
  scaled.stored_width = static_cast<int32_t>(stored.width);
  Rescale(geometry.stored_height, scaled.stored_height, scaled.top, scaled.height);
  Rescale(geometry.stored_width, scaled.stored_width, scaled.left, scaled.width);
  return scaled;
}

}  // namespace fastrec
