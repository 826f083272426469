// Our own decoder for the usual JPEG: one Huffman-coded scan of grey or YCbCr samples of 8 bits.
//
// It first finds where the blocks start, down to the window's end. It then reads only those in the
// window, one row of MCUs at a time, and does to them what libjpeg-turbo does, to the last bit.
#pragma once

#include <functional>

#include "image/jpeg_scan.h"
#include "image/resizer.h"

namespace fastrec {

// What libjpeg has read from the header.
struct BaselineFrame {
  struct Component {
    uint32_t across = 1, down = 1;  // Its blocks in an MCU.
    Block quantisation{};
    HuffmanCode dc, ac;
  };

  ImageSize size;
  std::vector<Component> components;
  uint32_t rows_at_once = 8;  // That libjpeg decodes, and so finds damage in.
  size_t restart_interval = 0;
  Bytes scan;  // To the end of the file.
};

// One thread's, reused from image to image.
class BaselineDecoder {
 public:
  using Sink = std::function<void(Rows<uint8_t> rows, uint32_t count)>;

  void Use(const JpegKernels& kernels) { kernels_ = &kernels; }

  // Gives the window's rows to `sink`, in RGB if `colour` and else in grey. The frame must have
  // three components for that. Each row has `room` bytes for the sink to use. Returns false,
  // perhaps after some rows, if the image is broken or unusual.
  bool Decode(const BaselineFrame& frame, Interval rows, Interval columns, bool colour, size_t room,
              const Sink& sink);

  size_t held_bytes() const { return scan_.held_bytes() + 2 * dcs_.size() + memory_.size(); }

 private:
  // The samples of one component, in the window's columns and two rows of MCUs.
  struct Plane {
    const BaselineFrame::Component* component;
    const HuffmanTables* tables;
    size_t first_in_mcu;
    uint32_t stretch_across, stretch_down;  // Pixels to a sample.
    bool blends_across, blends_down;        // Or else a sample is repeated.
    uint32_t width, height;                 // In samples, of the whole image.
    uint32_t first_block, blocks;           // Across.
    Rows<uint8_t> samples;
    uint8_t* stretched;  // One row.

    uint8_t* Row(uint32_t row) const { return samples[row % (16 * component->down)]; }
  };

  bool Prepare(const BaselineFrame& frame);
  void LayOutPlanes(Interval columns, size_t room);
  bool ReadDcs(size_t interval);
  bool ReadBlockRow(const Plane& plane, uint32_t block_row);
  const uint8_t* PixelsOf(const Plane& plane, uint32_t row, Interval columns) const;

  const JpegKernels* kernels_ = &ActiveJpegKernels();
  std::vector<HuffmanTables> tables_;
  std::vector<const HuffmanTables*> mcu_;
  std::vector<Plane> planes_;
  uint32_t mcus_across_ = 0, mcu_height_ = 0;
  JpegScan scan_;
  std::vector<int16_t> dcs_;
  std::vector<Block> blocks_;  // All zero between uses.
  std::vector<uint8_t> memory_;
  Rows<uint8_t> pixels_{};
};

}  // namespace fastrec
