#include "decode/image_cells.h"

#include "base/random.h"

namespace fastrec {

ImageCells::ImageCells(const Schema& schema, CropKeys crop_keys)
    : schema_(schema), crop_keys_(std::move(crop_keys)), geometries_(schema.columns.size()) {}

// Released seeds depend on this mixing, and on that of the view: they must never change.
void ImageCells::BeginRecord(Location where) {
  const uint64_t file = crop_keys_.files.empty() ? where.file : crop_keys_.files[where.file];
  record_key_ = Random(Random(crop_keys_.key ^ file).Next() ^ where.record).Next();
  for (std::vector<Geometry>& of_column : geometries_) of_column.clear();
}

ImageSize ImageCells::Open(size_t column, Bytes file) {
  const ImageOptions& options = schema_.columns[column].image;
  const uint64_t key = options.view ? record_key_ ^ Random(options.view).Next() : record_key_;
  const ImageSize size = reader_.Open(file, options, key);
  if (options.crop != ImageOptions::Crop::kNone) FollowImage(column);
  std::vector<Geometry>& seen = geometries_[column];
  const Geometry& now = reader_.geometry();
  if (!seen.empty() && seen.back() == now) return size;
  if (!seen.empty() && schema_.derived[column].has_geometry) {
    throw Mismatch(
        MismatchCause::kFramesDiffer, 0,
        {now.stored_height, now.stored_width, seen[0].stored_height, seen[0].stored_width});
  }
  seen.push_back(now);
  return size;
}

// If the open image is a mask that is stored at another scale than its image, gives it the image's
// window. One of the same size has drawn that window already.
void ImageCells::FollowImage(size_t column) {
  const Geometry& own = reader_.geometry();
  const Geometry *scaled = nullptr, *misfit = nullptr;
  for (const size_t other : schema_.columns[column].mask_of) {
    for (const Geometry& image : geometries_[other]) {
      if (image == own) return;
      const Geometry*& first = SameProportions(image, own) ? scaled : misfit;
      if (!first) first = &image;
    }
  }
  if (scaled) return reader_.TakeWindowOf(*scaled);
  if (misfit) {
    throw Mismatch(
        MismatchCause::kMaskProportions, 0,
        {own.stored_height, own.stored_width, misfit->stored_height, misfit->stored_width});
  }
}

}  // namespace fastrec
