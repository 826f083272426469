#include "decode/image_cells.h"

#include "base/random.h"

namespace fastrec {

ImageCells::ImageCells(const Schema& schema, CropKeys crop_keys)
    : schema_(schema), crop_keys_(std::move(crop_keys)), windows_(schema.columns.size()) {}

// Released seeds depend on this mixing, and on that of the view: they must never change.
void ImageCells::BeginRecord(Location where) {
  const uint64_t file = crop_keys_.files.empty() ? where.file : crop_keys_.files[where.file];
  record_key_ = Random(Random(crop_keys_.key ^ file).Next() ^ where.record).Next();
  for (std::vector<Window>& of_column : windows_) of_column.clear();
}

ImageSize ImageCells::Open(size_t column, Bytes file) {
  const ImageOptions& options = schema_.columns[column].image;
  const uint64_t key = options.view ? record_key_ ^ Random(options.view).Next() : record_key_;
  const ImageSize size = reader_.Open(file, options, key);
  if (options.crop != ImageOptions::Crop::kNone) FollowImage(column);
  std::vector<Window>& seen = windows_[column];
  const Window& now = reader_.window();
  if (!seen.empty() && seen.back() == now) return size;
  if (!seen.empty() && schema_.derived[column].has_geometry) {
    throw Mismatch(
        MismatchCause::kFramesDiffer, 0,
        {now.stored.height, now.stored.width, seen[0].stored.height, seen[0].stored.width});
  }
  seen.push_back(now);
  return size;
}

// If the open image is a mask that is stored at another scale than its image, gives it the image's
// window. One of the same size has drawn that window already.
void ImageCells::FollowImage(size_t column) {
  const Window& own = reader_.window();
  const Window *scaled = nullptr, *misfit = nullptr;
  for (const size_t other : schema_.columns[column].mask_of) {
    for (const Window& image : windows_[other]) {
      if (image == own) return;
      const Window*& first = SameProportions(image.stored, own.stored) ? scaled : misfit;
      if (!first) first = &image;
    }
  }
  if (scaled) return reader_.TakeWindowOf(*scaled);
  if (misfit) {
    throw Mismatch(
        MismatchCause::kMaskProportions, 0,
        {own.stored.height, own.stored.width, misfit->stored.height, misfit->stored.width});
  }
}

}  // namespace fastrec
