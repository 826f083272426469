#include "window/excerpt.h"

#include <algorithm>

#include "proto/mismatch.h"

namespace fastrec {
namespace {

bool IsInside(int64_t timestep, Place place) { return timestep >= 0 && timestep < place.length; }

uint64_t TimestepAt(int64_t offset, Place place, bool wraps) {
  const int64_t at = place.timestep + offset, length = place.length;
  return static_cast<uint64_t>(wraps ? (at % length + length) % length
                                     : std::clamp<int64_t>(at, 0, length - 1));
}

uint64_t CellsInATimestep(const Cut& cut) { return cut.cell == 0 ? 1 : cut.width / cut.cell; }

}  // namespace

// Writes nested messages. Each size takes five bytes, so that it can be filled in afterwards.
class Excerpter::Writer {
 public:
  Writer(Pool& pool, GrowingBuffer& out) : pool_(pool), out_(out) {}

  void Add(Bytes bytes) { Copy(out_.Extend(pool_, bytes.size), bytes); }

  void AddInteger(uint64_t value) {
    for (; value >= 0x80; value >>= 7) *out_.Extend(pool_, 1) = static_cast<uint8_t>(value | 0x80);
    *out_.Extend(pool_, 1) = static_cast<uint8_t>(value);
  }

  template <class Fill>
  void Field(unsigned number, Fill fill) {
    *out_.Extend(pool_, 1 + kSizeBytes) = DelimitedTag(number);
    const size_t begin = out_.size();
    fill();
    const uint64_t size = out_.size() - begin;
    uint8_t* const to = out_.end() - size - kSizeBytes;
    for (size_t i = 0; i < kSizeBytes; ++i) {
      to[i] = static_cast<uint8_t>((size >> 7 * i & 0x7f) | (i + 1 < kSizeBytes ? 0x80 : 0));
    }
  }

  // Each entry has a map of its own, as in Examples that are joined.
  template <class Fill>
  void Entry(Section section, const std::string& key, Fill fill) {
    Field(section, [&] {
      Field(1, [&] {
        Field(1, [&] { Add(Bytes::Of(key)); });
        Field(2, fill);
      });
    });
  }

  // `packed` units need a field around them, which strings have each.
  template <class Fill>
  void List(uint32_t kind, bool packed, Fill fill) {
    Field(kind, [&] { packed ? Field(1, fill) : fill(); });
  }

 private:
  static constexpr size_t kSizeBytes = 5;

  Pool& pool_;
  GrowingBuffer& out_;
};

bool Excerpter::Prepare(std::span<const Cut> cuts, Place place, Bytes map, uint64_t payload_size) {
  cuts_ = cuts, place_ = place, payload_size_ = payload_size;
  found_.clear(), parts_.clear(), chunks_.clear();
  if (place.length == 0 || !map_.Open(map)) return false;
  for (const Cut& cut : cuts) {
    const MappedList* list = nullptr;
    for (const uint64_t id : cut.ids) list = list ? list : map_.Find(id);
    if (cut.content == Cut::Content::kTimesteps && !AddTimesteps(cut, list)) return false;
    const bool copies = cut.content == Cut::Content::kWhole && list && list->count != 0;
    if (copies && !AddPart(*list, 0, list->count, false)) return false;
    found_.push_back({list, parts_.size()});
  }
  return true;
}

bool Excerpter::AddTimesteps(const Cut& cut, const MappedList* list) {
  if (!list || list->count == 0) return cut.may_lack;
  const bool is_plain = list->kind != MappedList::kTimesteps;
  if (cut.of_bytes && (Kind(list->kind) != Kind::kBytes || list->detail < 0)) return false;
  const uint64_t units = cut.of_bytes ? static_cast<uint64_t>(list->detail) : list->count;
  const uint64_t width = is_plain ? cut.width : 1;
  if (std::min(units / width, cut.longest) != place_.length) return false;
  auto timestep = [&](size_t at) { return TimestepAt(cut.offsets[at], place_, cut.wraps); };
  for (size_t at = 0, count; at < cut.offsets.size(); at += count) {
    count = 1;
    while (at + count < cut.offsets.size() && timestep(at + count) == timestep(at) + count) ++count;
    if (!AddPart(*list, timestep(at) * width, count * width, cut.of_bytes)) return false;
  }
  return true;
}

// Shares the chunks of the part before, if those hold it too.
bool Excerpter::AddPart(const MappedList& list, uint64_t first, uint64_t count, bool of_bytes) {
  if (of_bytes) {
    const uint64_t all = map_.BytesOf(list), string = static_cast<uint64_t>(list.detail);
    if (string > all) return false;
    first += all - string;
  }
  const auto by = of_bytes ? &Chunk::end : &Chunk::units_end;
  Part part{&list, first, count, chunks_.size(), 0};
  const bool follows = parts_.size() > (found_.empty() ? 0 : found_.back().parts_end);
  if (follows && chunks_[parts_.back().chunks_begin].*by <= first &&
      first + count <= chunks_.back().*by) {
    part.chunks_begin = parts_.back().chunks_begin;
  } else if (!map_.AddChunks(list, by, first, first + count, chunks_)) {
    return false;
  }
  part.chunks_end = chunks_.size();
  parts_.push_back(part);
  return uint64_t{list.offset} + chunks_.back().end <= payload_size_;
}

void Excerpter::ForEachRead(const std::function<void(uint64_t, uint64_t)>& visit) const {
  for (const Part& part : parts_) {
    const uint64_t begin = chunks_[part.chunks_begin].end, end = chunks_[part.chunks_end - 1].end;
    visit(part.list->offset + begin, end - begin);
  }
}

bool Excerpter::Write(const Reader& read, GrowingBuffer& out) {
  const size_t before = out.size();
  Writer writer(pool_, out);
  loaded_ = nullptr;
  try {
    for (size_t at = 0, first_part = 0; at < cuts_.size(); first_part = found_[at++].parts_end) {
      const Cut& cut = cuts_[at];
      const auto [list, parts_end] = found_[at];
      if (!cut.copies_a_list()) {
        WriteIntegers(cut, writer);
      } else if (cut.content == Cut::Content::kTimesteps && parts_end == first_part) {
        writer.Entry(cut.cell ? kFeatureLists : kFeatures, cut.key, [&] {
          const uint64_t cells = cut.cell ? cut.offsets.size() * CellsInATimestep(cut) : 0;
          for (uint64_t cell = 0; cell < cells; ++cell) writer.Field(1, [] {});
        });
      } else if (list) {
        WriteList(cut, *list, std::span(parts_).subspan(first_part, parts_end - first_part), read,
                  writer);
      }
    }
    return true;
  } catch (const Mismatch&) {
    out.Truncate(before);
    return false;
  }
}

bool Excerpter::WriteFrom(Bytes record, std::span<const Cut> cuts, Place place,
                          GrowingBuffer& out) {
  GrowingBuffer copies;
  std::string map;
  try {
    map = MapValues(record, pool_, &copies);
  } catch (const Mismatch&) {
    return false;
  }
  return Prepare(cuts, place, Bytes::Of(map), copies.size()) &&
         Write([&](uint64_t offset, uint64_t) { return copies.bytes().data + offset; }, out);
}

// Reads and checks its chunks, unless that is done. Throws a Mismatch if they are not as mapped.
Bytes Excerpter::UnitsOf(const Part& part, bool of_bytes, const Reader& read) {
  const Chunk before = chunks_[part.chunks_begin];
  const uint64_t size = chunks_[part.chunks_end - 1].end - before.end;
  if (!loaded_ || loaded_chunks_ != part.chunks_begin) {
    loaded_ = read(uint64_t{part.list->offset} + before.end, size);
    loaded_chunks_ = part.chunks_begin;
    for (size_t at = part.chunks_begin + 1; at < part.chunks_end; ++at) {
      const Chunk &last = chunks_[at - 1], &chunk = chunks_[at];
      if (chunk.CrcOf(last, loaded_ + (last.end - before.end)) != chunk.crc) ThrowMalformed();
    }
  }
  if (of_bytes) return {loaded_ + (part.first - before.end), part.count};
  const uint8_t* at = loaded_;
  SkipUnits(*part.list, at, loaded_ + size, part.first - before.units_end);
  const uint8_t* const first = at;
  SkipUnits(*part.list, at, loaded_ + size, part.count);
  return {first, static_cast<size_t>(at - first)};
}

void Excerpter::WriteList(const Cut& cut, const MappedList& list, std::span<const Part> parts,
                          const Reader& read, Writer& writer) {
  const bool has_features = list.kind == MappedList::kTimesteps;
  const bool packed = cut.of_bytes || !list.is_delimited();
  auto add_all = [&] {
    for (const Part& part : parts) writer.Add(UnitsOf(part, cut.of_bytes, read));
  };
  if (has_features && (cut.cell != 0 || cut.content == Cut::Content::kWhole)) {
    writer.Entry(kFeatureLists, cut.key, add_all);
  } else if (has_features) {  // One timestep, as a feature.
    const Bytes timestep = UnitsOf(parts[0], false, read);
    writer.Entry(kFeatures, cut.key, [&] {
      ForEachDelimited(timestep, 1, [&](Bytes feature) { writer.Add(feature); });
    });
  } else if (cut.cell == 0) {
    writer.Entry(kFeatures, cut.key, [&] {
      if (Kind(list.kind) != Kind::kNone) writer.List(list.kind, packed, add_all);
    });
  } else {
    writer.Entry(kFeatureLists, cut.key, [&] {
      for (const Part& part : parts) {
        const Bytes units = UnitsOf(part, false, read);
        for (const uint8_t* at = units.data; at != units.end();) {
          const uint8_t* const first = at;
          SkipUnits(list, at, units.end(), cut.cell);
          const Bytes cell{first, static_cast<size_t>(at - first)};
          writer.Field(1, [&] { writer.List(list.kind, packed, [&] { writer.Add(cell); }); });
        }
      }
    });
  }
}

void Excerpter::WriteIntegers(const Cut& cut, Writer& writer) const {
  const bool has_units = std::ranges::any_of(cut.ids, [&](uint64_t id) {
    const MappedList* list = map_.Find(id);
    return list && list->count != 0;
  });
  writer.Entry(kFeatures, cut.key, [&] {
    writer.List(static_cast<uint32_t>(Kind::kInt64), true, [&] {
      using enum Cut::Content;
      if (cut.content == kPresence) writer.AddInteger(has_units);
      if (cut.content == kTimestep) writer.AddInteger(place_.timestep);
      if (cut.content == kLength) {
        writer.AddInteger(has_units || cut.ids.empty() ? place_.length : 0);
      }
      for (const int64_t offset : cut.offsets) {
        writer.AddInteger(IsInside(place_.timestep + offset, place_));
      }
    });
  });
}

}  // namespace fastrec
