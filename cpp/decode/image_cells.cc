#include "decode/image_cells.h"

#include "base/random.h"

namespace fastrec {

ImageCells::ImageCells(const Schema& schema, Draws draws)
    : schema_(schema), draws_(std::move(draws)), geometries_(schema.columns.size()) {}

// Released seeds depend on this mixing: it must never change.
void ImageCells::BeginRecord(Location where) {
  const uint64_t file = draws_.files.empty() ? where.file : draws_.files[where.file];
  record_key_ = Random(Random(draws_.key ^ file).Next() ^ where.record).Next();
  for (const size_t column : schema_.geometries) {
    geometries_[schema_.columns[column].length_of] = {};
  }
}

ImageSize ImageCells::Open(size_t column, Bytes file) {
  const ImageSize size = reader_.Open(file, schema_.columns[column].image, record_key_);
  if (!schema_.derived[column].has_geometry) return size;
  const Geometry now = reader_.geometry(), before = std::exchange(geometries_[column], now);
  if (before.stored_height != 0 && before != now) {
    throw Mismatch(
        MismatchCause::kFramesDiffer, 0,
        {now.stored_height, now.stored_width, before.stored_height, before.stored_width});
  }
  return size;
}

}  // namespace fastrec
