#include "image/jpeg_baseline.h"

#include <algorithm>
#include <utility>

namespace fastrec {
namespace {

constexpr uint32_t kBlocksAtOnce = 64;  // They stay in the fastest cache.
constexpr uint32_t kStripRows = 16;
constexpr size_t kMargin = 64;  // On each side of a row, for the kernels.

constexpr uint32_t CeilDivide(uint32_t value, uint32_t unit) { return (value + unit - 1) / unit; }

}  // namespace

bool BaselineDecoder::Decode(const BaselineFrame& frame, Interval rows, Interval columns,
                             bool colour, size_t room, const Sink& sink) {
  if (!Prepare(frame)) return false;

  // A row that is blended needs the samples below it. libjpeg decodes those of up to four rows on.
  // So many are checked here too, so that both refuse the same damage.
  const uint32_t lag = std::ranges::any_of(planes_, &Plane::blends_down);
  const uint32_t end = rows.first + rows.count, all = CeilDivide(frame.size.height, mcu_height_);
  const uint32_t checked = CeilDivide(end + 4 * lag, frame.rows_at_once) * frame.rows_at_once;
  const uint32_t mcu_rows = std::min(checked / mcu_height_, all);
  if (!scan_.Find(*kernels_, frame.scan, mcu_, frame.restart_interval,
                  size_t{mcu_rows} * mcus_across_, size_t{all} * mcus_across_) ||
      !ReadDcs(frame.restart_interval)) {
    return false;
  }

  planes_.resize(colour ? 3 : 1);
  LayOutPlanes(columns, room);
  const uint32_t top = rows.first - std::min(rows.first, lag);
  uint32_t row = rows.first, held = 0;
  for (uint32_t mcu_row = top / mcu_height_; row < end; ++mcu_row) {
    for (const Plane& plane : planes_) {
      const uint32_t down = plane.component->down;
      for (uint32_t block_row = mcu_row * down; block_row < (mcu_row + 1) * down; ++block_row) {
        if (!ReadBlockRow(plane, block_row)) return false;
      }
    }
    const uint32_t ready = mcu_row + 1 == all ? end : (mcu_row + 1) * mcu_height_ - lag;
    for (; row < std::min(ready, end); ++row) {
      const uint8_t* const light = PixelsOf(planes_[0], row, columns);
      if (colour) {
        kernels_->to_rgb(light, PixelsOf(planes_[1], row, columns),
                         PixelsOf(planes_[2], row, columns), columns.count, pixels_[held]);
      } else {
        std::memcpy(pixels_[held], light, columns.count);
      }
      if (++held == kStripRows || row + 1 == end) sink(pixels_, std::exchange(held, 0));
    }
  }
  return true;
}

bool BaselineDecoder::Prepare(const BaselineFrame& frame) {
  const auto& components = frame.components;
  uint32_t across = 0, down = 0;
  for (const auto& component : components) {
    across = std::max(across, component.across);
    down = std::max(down, component.down);
  }
  mcus_across_ = CeilDivide(frame.size.width, 8 * across);
  mcu_height_ = 8 * down;
  tables_.resize(std::max(tables_.size(), components.size()));
  planes_.clear();
  mcu_.clear();
  for (const auto& component : components) {
    if (across % component.across != 0 || down % component.down != 0) return false;
    Plane plane{};
    plane.component = &component;
    for (const Plane& other : planes_) {
      if (other.component->dc == component.dc && other.component->ac == component.ac) {
        plane.tables = other.tables;
      }
    }
    if (!plane.tables) {
      if (!tables_[planes_.size()].Build(component.dc, component.ac)) return false;
      plane.tables = &tables_[planes_.size()];
    }
    plane.first_in_mcu = mcu_.size();
    mcu_.insert(mcu_.end(), component.across * component.down, plane.tables);
    plane.stretch_across = across / component.across;
    plane.stretch_down = down / component.down;
    plane.width = CeilDivide(frame.size.width, plane.stretch_across);
    plane.height = CeilDivide(frame.size.height, plane.stretch_down);
    plane.blends_across = plane.stretch_across == 2 && plane.stretch_down <= 2 && plane.width > 2;
    plane.blends_down =
        plane.stretch_down == 2 && (plane.blends_across || plane.stretch_across == 1);
    planes_.push_back(plane);
  }
  return mcu_.size() <= JpegScan::kMostBlocksInMcu;
}

// Chooses each plane's blocks, and gives it memory.
void BaselineDecoder::LayOutPlanes(Interval columns, size_t room) {
  const size_t stride = (columns.count + 3 * kMargin + 63) / 64 * 64 | 64;
  size_t rows = 0;
  for (Plane& plane : planes_) rows += 16 * plane.component->down + 1;
  pixels_.stride = (std::max(room, 3 * size_t{columns.count + 32}) + 63) / 64 * 64 | 64;
  memory_.resize(std::max(memory_.size(), rows * stride + kStripRows * pixels_.stride + kMargin));
  blocks_.resize(kBlocksAtOnce);

  uint8_t* next = memory_.data() + (0 - reinterpret_cast<uintptr_t>(memory_.data())) % 64;
  for (Plane& plane : planes_) {
    const uint32_t first = columns.first / plane.stretch_across;
    const uint32_t last = (columns.first + columns.count - 1) / plane.stretch_across;
    plane.first_block = (first - (plane.blends_across && first != 0)) / 8;
    plane.blocks =
        std::min(last + plane.blends_across, plane.width - 1) / 8 + 1 - plane.first_block;
    plane.stretched = next + kMargin;
    plane.samples = {plane.stretched + stride, stride};
    next += (16 * plane.component->down + 1) * stride;
  }
  pixels_.data = next;
}

// Each is stored as the difference from its component's last. Moves the positions past them.
bool BaselineDecoder::ReadDcs(size_t interval) {
  const std::span<uint32_t> positions = scan_.positions();
  const size_t count = positions.size() - 1, mcu_blocks = mcu_.size();
  dcs_.resize(std::max(dcs_.size(), count));
  uint32_t flags = 0;
  for (size_t at = 0; at < count; ++at) flags |= positions[at];
  if (flags & kBrokenBlock) return false;

  const uint8_t* const data = scan_.data();
  int16_t* const dcs = dcs_.data();
  uint32_t range = 0;
  for (size_t first = 0, end; first < count; first = end) {
    end = interval ? std::min(first + interval * mcu_blocks, count) : count;
    for (const Plane& plane : planes_) {
      const size_t own = plane.component->across * plane.component->down;
      const Symbol* const symbols = plane.tables->dc.data();
      uint32_t dc = 0;
      for (size_t mcu = first + plane.first_in_mcu; mcu < end; mcu += mcu_blocks) {
        for (size_t at = mcu; at < mcu + own; ++at) {
          const uint64_t bits = BitsAt(data, positions[at]);
          const Symbol symbol = symbols[EntryOf(bits)];
          dc += static_cast<uint32_t>(symbol.ValueIn(bits));
          range |= dc + 0x8000;
          dcs[at] = static_cast<int16_t>(dc);
          positions[at] += symbol.bits;
        }
      }
    }
  }
  return range <= 0xffff;
}

bool BaselineDecoder::ReadBlockRow(const Plane& plane, uint32_t block_row) {
  const uint32_t across = plane.component->across, down = plane.component->down;
  const size_t mcu_blocks = mcu_.size();
  const uint32_t* const positions = scan_.positions().data();
  const Rows<uint8_t> samples{plane.Row(8 * block_row), plane.samples.stride};
  uint32_t in_mcu = plane.first_block % across;
  size_t number =
      (size_t{block_row / down} * mcus_across_ + plane.first_block / across) * mcu_blocks +
      plane.first_in_mcu + block_row % down * across + in_mcu;
  bool in_range = true;
  for (uint32_t first = 0; first < plane.blocks; first += kBlocksAtOnce) {
    const uint32_t count = std::min(kBlocksAtOnce, plane.blocks - first);
    std::array<BlockToRead, kBlocksAtOnce + 4> wanted;
    std::array<int16_t, kBlocksAtOnce> dcs;
    for (uint32_t at = 0; at < count; ++at) {
      wanted[at] = {positions[number], at};
      dcs[at] = dcs_[number++];
      if (++in_mcu == across) {
        in_mcu = 0;
        number += mcu_blocks - across;
      }
    }
    std::fill_n(&wanted[count], 3, wanted[count - 1]);
    kernels_->read_blocks(scan_.data(), plane.tables->ac, wanted.data(), (count + 3) & ~3u,
                          blocks_.data());
    for (uint32_t at = 0; at < count; ++at) blocks_[at][0] = dcs[at];
    in_range &=
        kernels_->inverse_dct(blocks_.data(), (count + 1) & ~1u, plane.component->quantisation,
                              {samples.data + 8 * first, samples.stride});
  }
  // At the image's edges, a sample is its own neighbour.
  const uint32_t end = std::min(8 * plane.blocks, plane.width - 8 * plane.first_block);
  for (uint32_t row = 0; plane.blends_across && row < 8; ++row) {
    samples[row][-1] = samples[row][0];
    samples[row][end] = samples[row][end - 1];
  }
  return in_range;
}

// A component's value for each pixel of the window in this row. The biases are libjpeg's.
const uint8_t* BaselineDecoder::PixelsOf(const Plane& plane, uint32_t row, Interval columns) const {
  const uint32_t own = row / plane.stretch_down, lower = row % 2;
  const uint32_t first = columns.first / plane.stretch_across - 8 * plane.first_block;
  const uint32_t lead = columns.first % plane.stretch_across;
  const uint8_t *const near = plane.Row(own) + first, *far = near;
  if (plane.blends_down) {
    far = plane.Row(lower ? std::min(own + 1, plane.height - 1) : own - (own != 0)) + first;
  }
  uint8_t* const out = plane.stretched;
  if (plane.blends_across) {
    using Bias = std::array<uint8_t, 2>;
    kernels_->double_row(near, far, CeilDivide(lead + columns.count, 2),
                         plane.blends_down ? Bias{8, 7} : Bias{4, 8}, out);
    return out + lead;
  }
  if (plane.blends_down) {
    for (uint32_t x = 0; x < columns.count; ++x) {
      out[x] = static_cast<uint8_t>((3 * near[x] + far[x] + 1 + lower) >> 2);
    }
    return out;
  }
  if (plane.stretch_across == 1) return near;
  // Four bytes are enough for any stretch, and the next sample overwrites the excess.
  for (uint32_t x = 0, at = 0; x < lead + columns.count; x += plane.stretch_across) {
    Store(out + x, near[at++] * 0x01010101u);
  }
  return out + lead;
}

}  // namespace fastrec
