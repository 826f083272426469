// The seam between the decoder and the image codecs: which window each record gets, and what was
// done to each column's image.
#pragma once

#include "batch/schema.h"
#include "image/image_reader.h"

namespace fastrec {

// What random windows and flips depend on, besides a record's location and its image's size.
struct CropKeys {
  uint64_t key = 0;  // Stands for the seed and the epoch.

  // For a source that has only some of the files: each one's number among all of them.
  std::vector<uint64_t> files{};
};

// Not thread-safe. Whatever does not fit throws a Mismatch.
class ImageCells {
 public:
  ImageCells(const Schema& schema, CropKeys crop_keys);

  void SetKey(uint64_t key) { crop_keys_.key = key; }
  void BeginRecord(Location where);

  // Reads the header and returns the size of the cell, which Decode then fills.
  ImageSize Open(size_t column, Bytes file);
  uint32_t channels() const { return reader_.channels(); }
  void Decode(uint8_t* out) { reader_.Decode(out); }

  // Of the column's images in this record. All zeros if it has had none.
  Geometry geometry(size_t column) const {
    return windows_[column].empty() ? Geometry{} : windows_[column][0].Rounded();
  }

 private:
  void FollowImage(size_t column);

  const Schema& schema_;
  CropKeys crop_keys_;
  uint64_t record_key_ = 0;
  ImageReader reader_;
  std::vector<std::vector<Window>> windows_;  // Of each column, in this record.
};

}  // namespace fastrec
