#include "window/value_index.h"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>

namespace fastrec {

ValueIndex::ValueIndex(int descriptor, std::vector<uint64_t> offsets)
    : offsets_(std::move(offsets)),
      mapping_(offsets_.at(offsets_.size() - 1)),
      data_(mapping_.Of(descriptor, Mapping::Order::kAny)) {
  if (!std::ranges::is_sorted(offsets_)) throw std::invalid_argument("the offsets must not fall");
  if (data_) return;
  loaded_.resize(offsets_.back());
  data_ = loaded_.data();
  for (size_t done = 0; done < loaded_.size();) {
    const ssize_t size = pread(descriptor, &loaded_[done], loaded_.size() - done, off_t(done));
    if (size <= 0) break;  // The rest is zeros, and shows as damage.
    done += static_cast<size_t>(size);
  }
}

std::optional<std::vector<int64_t>> ValueIndex::Describe(std::span<const uint64_t> ids) const {
  const size_t width = 1 + 2 * ids.size();
  std::vector<int64_t> table(records() * width, -1);
  ValueMap map;
  bool sound = true;
  const bool readable = ReadMapped([&] {
    for (uint64_t record = 0; record < records() && sound; ++record) {
      if (MapOf(record).size == 0 || !(sound = map.Open(MapOf(record)))) continue;
      int64_t* row = &table[record * width];
      *row++ = std::ssize(map.lists());
      for (const uint64_t id : ids) {
        if (const MappedList* list = map.Find(id)) row[0] = list->count, row[1] = list->detail;
        row += 2;
      }
    }
  });
  return readable && sound ? std::optional(std::move(table)) : std::nullopt;
}

}  // namespace fastrec
