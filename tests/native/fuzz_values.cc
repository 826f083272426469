// An excerpt by a record's own map equals one that is cut from the record in memory. A map that is
// damaged, or that lies under a right checksum, never leads a read astray.
#include "proto/mismatch.h"
#include "simd/kernels.h"
#include "support.h"
#include "window/excerpt.h"

namespace fastrec {
namespace {

// The input starts with these, and goes on with a record.
struct Choices {
  uint8_t key, form, width, timestep, offsets[3], edit_at[2], edit;
};

std::vector<Cut> CutsFor(const Choices& choices) {
  const std::string key(1, static_cast<char>('a' + choices.key % 3));
  Cut cut{Cut::Content::kTimesteps, key, {ListId(kFeatureLists, key), ListId(kFeatures, key)}};
  for (const uint8_t offset : choices.offsets) cut.offsets.push_back(static_cast<int8_t>(offset));
  cut.wraps = choices.form & 1;
  cut.width = 1 + choices.width % 4;
  cut.cell = choices.form & 2 ? 1 : 0;
  cut.of_bytes = (choices.form & 6) == 4;
  return {cut, {Cut::Content::kWhole, "whole", cut.ids}};
}

std::optional<std::string> ByMap(Bytes record, const std::string& map, std::span<const Cut> cuts,
                                 Place place, Pool& pool) {
  Excerpter excerpter(pool);
  GrowingBuffer out;
  std::optional<Exact> part;
  auto read = [&](uint64_t offset, uint64_t size) {
    CHECK(offset + size <= record.size);
    return part.emplace(Bytes{record.data + offset, size}).bytes().data;
  };
  const std::vector<uint8_t> exact(map.begin(), map.end());
  if (!excerpter.Prepare(cuts, place, {exact.data(), exact.size()}, record.size)) return {};
  if (!excerpter.Write(read, out)) return {};
  return std::string(out.bytes().text());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < sizeof(Choices)) return 0;
  const auto choices = Load<Choices>(data);
  const Exact input({data + sizeof choices, size - sizeof choices});
  const Bytes record = input.bytes();
  Pool pool;
  std::string map;
  try {
    map = MapValues(record, pool);
  } catch (const Mismatch&) {
    return 0;
  }
  ValueMap parsed;
  CHECK(parsed.Open(Bytes::Of(map)));
  const std::vector<Cut> cuts = CutsFor(choices);
  const MappedList* list = parsed.Find(cuts[0].ids[0]);
  const uint64_t width = list ? 1 : cuts[0].width;
  if (!list && !(list = parsed.Find(cuts[0].ids[1]))) return 0;
  const auto length = static_cast<uint32_t>((cuts[0].of_bytes ? list->detail : list->count) /
                                            static_cast<int64_t>(width));
  if (length == 0) return 0;
  const Place place{choices.timestep % length, length};

  GrowingBuffer expected;
  const bool fits = Excerpter(pool).WriteFrom(record, cuts, place, expected);
  CHECK(fits || cuts[0].of_bytes);
  auto is_right = [&](const auto& found) {
    return !found || (fits && *found == expected.bytes().text());
  };
  CHECK(is_right(ByMap(record, map, cuts, place, pool)));
  map[Load<uint16_t>(choices.edit_at) % map.size()] ^= static_cast<char>(choices.edit);
  CHECK(is_right(ByMap(record, map, cuts, place, pool)));

  // A fuzzer cannot guess the checksum of the lists.
  auto* const bytes = reinterpret_cast<uint8_t*>(map.data());
  const auto lists = static_cast<uint32_t>(parsed.lists().size());
  Store(bytes + 4, ActiveKernels().extend_crc(lists + 1, bytes + 8, lists * sizeof(MappedList)));
  ByMap(record, map, cuts, place, pool);
  return 0;
}

}  // namespace fastrec
