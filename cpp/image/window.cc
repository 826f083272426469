#include "image/window.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"

namespace fastrec {
namespace {

double Uniform(Random& random, double low, double high) {
  return low + (high - low) * (static_cast<double>(random.Next() >> 11) * 0x1p-53);
}

double Side(double length, double most) { return std::clamp<double>(std::round(length), 1, most); }

// The largest central window whose width is `ratio` times its height.
void Center(double ratio, Window& window) {
  const auto [height, width] = window.stored;
  const double exact = std::min<double>(height, width / ratio);
  const double rows = Side(exact, height), columns = Side(exact * ratio, width);
  window.rows = {std::floor((height - rows) / 2), rows};
  window.columns = {std::floor((width - columns) / 2), columns};
}

// torchvision's law: a uniform share of the area and a log-uniform ratio, until the window fits.
void DrawResized(const ImageOptions& options, Random& random, Window& window) {
  const double height = window.stored.height, width = window.stored.width;
  const auto [lowest, highest] = options.ratio;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = height * width * Uniform(random, options.scale[0], options.scale[1]);
    const double ratio = std::exp(Uniform(random, std::log(lowest), std::log(highest)));
    const double rows = std::round(std::sqrt(area / ratio));
    const double columns = std::round(std::sqrt(area * ratio));
    if (rows < 1 || rows > height || columns < 1 || columns > width) continue;
    auto below = [&](double most) {
      return static_cast<double>(random.Below(static_cast<uint64_t>(most) + 1));
    };
    window.rows = {below(height - rows), rows};
    window.columns = {below(width - columns), columns};
    return;
  }
  Center(std::clamp(width / height, lowest, highest), window);
}

// Where `shown` pixels from `first` on lie, in an axis of `stored` pixels that has been `resized`.
Extent BeforeResizing(double first, double shown, double resized, double stored) {
  return {first * stored / resized, shown * stored / resized};
}

// As torchvision's Resize to `size / fraction` and CenterCrop, with their rounding.
void ResizeAndCrop(ImageSize size, double fraction, Window& window) {
  const uint32_t height = window.stored.height, width = window.stored.width;
  const bool by_height = uint64_t{size.height} * width >= uint64_t{size.width} * height;
  const double side = std::floor((by_height ? size.height : size.width) / fraction + 1e-6);
  auto central = [&](double shown, double stored) {
    const double resized =
        std::max(std::floor(side * stored / (by_height ? height : width)), shown);
    return BeforeResizing(std::nearbyint((resized - shown) / 2), shown, resized, stored);
  };
  window.rows = central(size.height, height);
  window.columns = central(size.width, width);
}

// As tf.image.resize_with_pad, which works in single precision.
void FitInto(ImageSize size, Window& window) {
  const auto [height, width] = window.stored;
  auto quotient = [](uint32_t one, uint32_t other) {
    return static_cast<float>(one) / static_cast<float>(other);
  };
  const float ratio = std::max(quotient(height, size.height), quotient(width, size.width));
  auto padded = [&](uint32_t shown, uint32_t stored) {
    const float exact = static_cast<float>(stored) / ratio;
    const double padding = std::max(std::floor((static_cast<float>(shown) - exact) / 2), 0.0f);
    return BeforeResizing(-padding, shown, Side(std::floor(exact), shown), stored);
  };
  window.rows = padded(size.height, height);
  window.columns = padded(size.width, width);
}

}  // namespace

Geometry Window::Rounded() const {
  auto whole = [](double value) {
    return static_cast<int32_t>(std::clamp(std::round(value), -1e9, 1e9));
  };
  auto pixels = [&](Extent extent) {
    return std::max(whole(extent.begin + extent.length) - whole(extent.begin), 1);
  };
  auto first = [&](Extent extent, uint32_t side) {
    return whole(std::min(extent.begin, side - 1.0));
  };
  return {first(rows, stored.height),
          first(columns, stored.width),
          pixels(rows),
          pixels(columns),
          flipped,
          whole(stored.height),
          whole(stored.width)};
}

Window DrawWindow(const ImageOptions& options, ImageSize stored, uint64_t key) {
  using enum ImageOptions::Crop;
  Random random(key);
  const bool heads = random.Next() >> 63;
  Window window{{0, 1.0 * stored.height}, {0, 1.0 * stored.width}, options.flip && heads, stored};
  if (options.crop == kRandomResized) DrawResized(options, random, window);
  if (options.crop == kCenter) ResizeAndCrop(*options.size, options.fraction, window);
  if (options.crop == kLetterbox) FitInto(*options.size, window);
  return window;
}

bool SameProportions(ImageSize one, ImageSize other) {
  const int64_t gap = int64_t{one.height} * other.width - int64_t{one.width} * other.height;
  // Rounding moves each side of the smaller one by less than a pixel.
  return std::abs(gap) < std::max(one.height + one.width, other.height + other.width);
}

Window Rescaled(const Window& window, ImageSize stored, ImageOptions::Crop crop) {
  auto rescaled = [&](Extent extent, double from, double to) {
    if (crop != ImageOptions::Crop::kRandomResized) {
      return BeforeResizing(extent.begin, extent.length, from, to);
    }
    const double factor = to / from, begin = std::min(std::round(extent.begin * factor), to - 1);
    return Extent{begin, Side((extent.begin + extent.length) * factor - begin, to - begin)};
  };
  return {rescaled(window.rows, window.stored.height, stored.height),
          rescaled(window.columns, window.stored.width, stored.width), window.flipped, stored};
}

}  // namespace fastrec
