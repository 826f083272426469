#include "proto/value_map.h"

#include <algorithm>
#include <map>

#include "proto/recognise.h"
#include "simd/varint.h"

namespace fastrec {
namespace {

static_assert(sizeof(MappedList) == 32 && sizeof(Chunk) == 12);

constexpr size_t kMapHeadBytes = 8;         // The number of lists, and their checksum.
constexpr size_t kLeastChunk = 256;         // A row reads about this much more than it needs,
constexpr uint32_t kStringChunk = 4 << 10;  // or this much, of a list that is one string.

template <class T>
Bytes MemoryOf(const std::vector<T>& items) {
  return {reinterpret_cast<const uint8_t*>(items.data()), items.size() * sizeof(T)};
}

uint32_t CrcOfLists(const std::vector<MappedList>& lists) {
  const Bytes memory = MemoryOf(lists);
  return ActiveKernels().extend_crc(static_cast<uint32_t>(lists.size()) + 1, memory.data,
                                    memory.size);
}

int64_t CommonInteger(Bytes packed) {
  std::vector<int64_t> values;
  DecodeIntegers({Kind::kInt64, packed}, values);
  const bool alike = !values.empty() && std::ranges::count(values, values[0]) == std::ssize(values);
  return alike ? std::max<int64_t>(values[0], -1) : -1;
}

// Appends the list's chunks, with no checksums yet, and fills in what they tell of it.
void CutIntoChunks(Bytes units, MappedList& list, std::vector<Chunk>& chunks) {
  const size_t first = chunks.size();
  uint32_t begin = 0, end = 0;
  auto add_unit = [&](const uint8_t* unit_end) {
    end = static_cast<uint32_t>(unit_end - units.data);
    ++list.count;
    if (end - begin >= kLeastChunk) chunks.push_back({begin = end, list.count});
  };
  if (list.is_delimited()) {
    ForEachDelimited(units, 1, [&](Bytes unit) {
      list.detail = list.count == 0 ? static_cast<int64_t>(unit.size) : -1;
      add_unit(unit.end());
    });
  } else if (Kind(list.kind) == Kind::kFloat) {
    for (size_t at = 4; at <= units.size; at += 4) add_unit(units.data + at);
  } else {
    list.detail = CommonInteger(units);
    for (const uint8_t* at = units.data; at != units.end();) {
      if (*at++ < 0x80) add_unit(at);
    }
  }
  if (Kind(list.kind) == Kind::kBytes && list.count == 1) {
    chunks.resize(first);
    for (begin = 0; end - begin > kStringChunk;) chunks.push_back({begin += kStringChunk, 0});
  }
  if (end != begin) chunks.push_back({end, list.count});
}

}  // namespace

uint64_t ListId(Section section, std::string_view key) {
  constexpr uint64_t kBasis = 0xcbf29ce484222325, kPrime = 0x100000001b3;  // Those of FNV-1a.
  uint64_t id = (kBasis ^ section) * kPrime;
  for (const char letter : key) id = (id ^ static_cast<uint8_t>(letter)) * kPrime;
  return id;
}

uint32_t Chunk::CrcOf(const Chunk& before, const uint8_t* bytes) const {
  const uint32_t place[] = {before.end, before.units_end, units_end};
  const auto extend_crc = ActiveKernels().extend_crc;
  return extend_crc(extend_crc(0, reinterpret_cast<const uint8_t*>(place), sizeof place), bytes,
                    end - before.end);
}

std::string MapValues(Bytes record, Pool& pool, GrowingBuffer* copies) {
  if (record.size > INT32_MAX || !IsExample(record)) ThrowMalformed();  // Protobuf's own limit.
  Scratch scratch{pool};
  std::map<uint64_t, std::pair<Section, Bytes>> entries;
  ForEachSection(record, [&](Section section, Bytes map) {
    ForEachDelimited(map, 1, [&](Bytes stored) {
      const Entry entry = ParseEntry(stored, scratch);
      entries[ListId(section, entry.key.text())] = {section, entry.value};
    });
  });

  std::vector<MappedList> lists;
  std::vector<Chunk> chunks;
  for (const auto& [id, entry] : entries) {
    MappedList list{id, -1, 0, 0, 0, MappedList::kTimesteps};
    Bytes units = entry.second;
    if (entry.first == kFeatures) {
      const List feature = ParseFeature(units, scratch);
      units = feature.values;
      list.kind = static_cast<uint32_t>(feature.kind);
    }
    const size_t first = chunks.size();
    if (units.size != 0) CutIntoChunks(units, list, chunks);
    const auto offset =
        reinterpret_cast<uintptr_t>(units.data) - reinterpret_cast<uintptr_t>(record.data);
    if (copies) {
      list.offset = static_cast<uint32_t>(copies->size());
      Copy(copies->Extend(pool, units.size), units);
    } else if (offset < record.size) {
      list.offset = static_cast<uint32_t>(offset);
    } else {
      chunks.resize(first);
    }
    Chunk before;
    for (Chunk& chunk : std::span(chunks).subspan(first)) {
      chunk.crc = chunk.CrcOf(before, units.data + before.end);
      before = chunk;
    }
    list.chunks_end = static_cast<uint32_t>(chunks.size());
    lists.push_back(list);
  }
  const std::vector<uint32_t> head{static_cast<uint32_t>(lists.size()), CrcOfLists(lists)};
  std::string map(MemoryOf(head).text());
  return map.append(MemoryOf(lists).text()).append(MemoryOf(chunks).text());
}

void SkipUnits(const MappedList& list, const uint8_t*& at, const uint8_t* end, uint64_t count) {
  if (Kind(list.kind) == Kind::kFloat) {
    if (count > static_cast<uint64_t>(end - at) / 4) ThrowMalformed();
    at += 4 * count;
    return;
  }
  while (count != 0) {
    if (at == end) ThrowMalformed();
    count -= list.is_delimited() ? ReadField(at, end).IsDelimited(1) : *at++ < 0x80;
  }
}

bool ValueMap::Open(Bytes stored) {
  if (stored.size < kMapHeadBytes) return false;
  const uint64_t count = Load<uint32_t>(stored.data), size = count * sizeof(MappedList);
  if (size > stored.size - kMapHeadBytes) return false;
  lists_.resize(count);
  Copy(reinterpret_cast<uint8_t*>(lists_.data()), {stored.data + kMapHeadBytes, size});
  chunks_ = stored.data + kMapHeadBytes + size;
  const uint64_t chunks = count == 0 ? 0 : lists_.back().chunks_end;
  return CrcOfLists(lists_) == Load<uint32_t>(stored.data + 4) &&
         chunks * sizeof(Chunk) == static_cast<uint64_t>(stored.end() - chunks_) &&
         std::ranges::is_sorted(lists_, {}, &MappedList::id) &&
         std::ranges::is_sorted(lists_, {}, &MappedList::chunks_end) &&
         std::ranges::all_of(lists_, [](auto& list) { return list.kind <= list.kTimesteps; });
}

const MappedList* ValueMap::Find(uint64_t id) const {
  const auto found = std::ranges::lower_bound(lists_, id, {}, &MappedList::id);
  return found != lists_.end() && found->id == id ? &*found : nullptr;
}

bool ValueMap::AddChunks(const MappedList& list, uint32_t Chunk::* by, uint64_t first, uint64_t end,
                         std::vector<Chunk>& chunks) const {
  const uint32_t own = FirstChunk(list);
  uint32_t at = own;
  for (uint32_t past = first == 0 ? own : list.chunks_end; at < past;) {
    const uint32_t middle = at + (past - at) / 2;
    ChunkAt(middle).*by <= first ? at = middle + 1 : past = middle;
  }
  Chunk chunk = at == own ? Chunk{} : ChunkAt(at - 1);
  if (chunk.*by > first) return false;
  chunks.push_back(chunk);
  while (chunk.*by < end) {
    if (at == list.chunks_end) return false;
    chunk = ChunkAt(at++);
    if (chunk.end <= chunks.back().end) return false;
    chunks.push_back(chunk);
  }
  return true;
}

uint32_t ValueMap::BytesOf(const MappedList& list) const {
  return FirstChunk(list) == list.chunks_end ? 0 : ChunkAt(list.chunks_end - 1).end;
}

}  // namespace fastrec
