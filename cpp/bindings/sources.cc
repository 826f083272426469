// Files, indexes, and the sources made of them.
#include <numeric>

#include "bindings/python.h"
#include "io/ceiling.h"
#include "io/page_cache.h"
#include "source/block_shuffle.h"
#include "source/indexed_source.h"

namespace fastrec::bindings {
namespace {

std::shared_ptr<Index> BuildIndex(const Vector<uint64_t>& offsets,
                                  const std::vector<Damaged>& damage, py::handle stamp) {
  std::vector<Index::DamagedRecord> records;
  for (const Damaged& damaged : damage) records.push_back({damaged.where.record, damaged.damage});
  return std::make_shared<Index>(Index::Build(SpanOf(offsets), records, BytesOf(stamp)));
}

// Keeps the GIL: for a small file, taking it back could cost more than the work.
std::shared_ptr<Index> IndexOfSound(py::handle file, py::handle stamp) {
  std::optional<Index> index = Index::OfSound(BytesOf(file), BytesOf(stamp));
  return index ? std::make_shared<Index>(std::move(*index)) : nullptr;
}

// `read_into` fills the memoryview that it is given, and returns whether it could.
std::shared_ptr<Index> LoadIndex(size_t size, const py::function& read_into) {
  Pool pool;
  Buffer stored(pool, size);
  auto view = py::memoryview::from_memory(stored.data(), static_cast<py::ssize_t>(size));
  const bool whole = read_into(view).cast<bool>();
  view.attr("release")();
  std::optional<Index> index;
  if (whole) WithoutGil([&] { index = Index::Parse(std::move(stored), size); });
  return index ? std::make_shared<Index>(std::move(*index)) : nullptr;
}

uint64_t OffsetOf(const Index& index, uint64_t record) {
  if (record > index.records()) throw py::index_error();
  return index.Offset(record);
}

// `blocks` has a row of three for each.
SpanList MakeSpanList(std::vector<Span> spans, const Vector<uint64_t>& blocks,
                      const std::vector<std::pair<FileInfo, std::shared_ptr<Index>>>& files) {
  SpanList list{std::move(spans)};
  const std::span<const uint64_t> numbers = SpanOf(blocks);
  list.blocks.reserve(numbers.size() / 3);
  for (size_t at = 0; at + 2 < numbers.size(); at += 3) {
    list.blocks.push_back({numbers[at], numbers[at + 1], numbers[at + 2]});
  }
  for (const auto& [info, index] : files) list.files.push_back({info, index});
  return list;
}

void BindIndex(py::module_& module) {
  py::class_<Index, std::shared_ptr<Index>>(module, "Index")
      .def_static("build", BuildIndex, "offsets"_a, "damage"_a, "stamp"_a)
      .def_static("of_sound", IndexOfSound, "file"_a, "stamp"_a)
      .def_static("load", LoadIndex, "size"_a, "read_into"_a)
      .def_property_readonly("records", &Index::records)
      .def_property_readonly("stamp", [](const Index& index) { return ToPython(index.stamp()); })
      .def("stored", [](const Index& index) { return ToPython(index.stored()); })
      .def("offset", OffsetOf, "record"_a)
      .def(
          "block_starts",
          [](const Index& index, uint64_t bytes) {
            const std::vector<uint64_t> starts = index.BlockStarts(bytes);
            return Vector<uint64_t>(std::ssize(starts), starts.data());
          },
          "bytes"_a)
      .def("sizes",
           [](const Index& index) {
             Vector<uint64_t> sizes(static_cast<py::ssize_t>(index.records()));
             for (uint64_t at = 0; at < index.records(); ++at) {
               sizes.mutable_data()[at] = index.Offset(at + 1) - index.Offset(at);
             }
             return sizes;
           })
      .def("first_from", &Index::FirstFrom, "offset"_a)
      .def("damage", [](const Index& index, uint64_t file) {
        std::vector<Damaged> all;
        for (const auto& [record, damage] : index.damaged()) {
          all.push_back({{file, record, index.Offset(record)}, damage});
        }
        return all;
      });
}

}  // namespace

void BindSources(py::module_& module) {
  py::class_<Pool, SharedPool>(module, "Pool").def(py::init<>()).def("rest", &Pool::Rest);
  py::class_<Checks>(module, "Checks")
      .def(py::init<bool, bool, bool, uint64_t>(), "crc"_a, "skip_damage"_a, "framing_only"_a,
           "max_record_bytes"_a);
  py::class_<ChangeLog, std::shared_ptr<ChangeLog>>(module, "ChangeLog")
      .def(py::init<>())
      .def(
          "note",
          [](ChangeLog& log, uint64_t file, uint64_t size, uint64_t inode, int64_t modified_ns) {
            log.Note(file, {size, inode, modified_ns});
          },
          "file"_a, "size"_a, "inode"_a, "modified_ns"_a);
  py::class_<Mapping, std::shared_ptr<Mapping>>(module, "Mapping")
      .def(py::init<uint64_t>(), "size"_a);
  py::class_<FileInfo>(module, "FileInfo")
      .def(py::init<uint64_t, std::string, uint64_t, uint64_t, int64_t, std::shared_ptr<ChangeLog>,
                    std::shared_ptr<Mapping>>(),
           "number"_a, "path"_a, "size"_a, "inode"_a = 0, "modified_ns"_a = 0,
           "changes"_a = nullptr, "mapping"_a = nullptr);
  BindPipe(module);
  BindIndex(module);

  py::class_<Span>(module, "Span")
      .def(py::init<FileInfo, uint64_t, uint64_t, uint64_t, std::shared_ptr<Pipe>, uint64_t,
                    uint64_t, uint64_t>());
  py::class_<SpanList>(module, "SpanList")
      .def(py::init(&MakeSpanList), "spans"_a, "blocks"_a, "files"_a);
  py::class_<Interleave>(module, "Interleave")
      .def(py::init<size_t, uint64_t, size_t>(), "lanes"_a, "turn_bytes"_a, "pipes_ahead"_a);
  py::class_<Share>(module, "Share")
      .def(py::init<uint64_t, uint64_t, std::vector<uint64_t>>(), "first"_a, "step_stride"_a,
           "tail"_a);
  py::class_<BatchSchedule>(module, "BatchSchedule")
      .def(py::init<uint64_t, uint64_t, std::vector<uint64_t>, bool, uint64_t, uint64_t, uint64_t,
                    uint64_t>(),
           "batch_size"_a, "full_steps"_a, "tail"_a, "drop_remainder"_a, "lead"_a, "stride"_a,
           "phase"_a, "batch_bytes"_a = 0);

  py::class_<FileTable, std::shared_ptr<FileTable>>(module, "FileTable")
      .def(py::init([](std::vector<FileInfo> files,
                       const std::vector<std::shared_ptr<Index>>& indexes, bool may_map,
                       std::vector<Checks> own_checks, std::vector<uint64_t> counts) {
             counts.resize(files.size());
             return std::make_shared<FileTable>(
                 std::move(files),
                 std::vector<std::shared_ptr<const Index>>(indexes.begin(), indexes.end()), may_map,
                 std::move(own_checks), counts);
           }),
           "files"_a, "indexes"_a, "may_map"_a, "own_checks"_a = py::tuple(),
           "counts"_a = py::tuple());

  py::class_<Source, std::shared_ptr<Source>>(module, "Source");
  module.def(
      "sequential_source",
      [](SpanList& spans, Interleave interleave, Checks checks, SharedPool pool,
         uint64_t shuffle_bytes, uint64_t shuffle_key) -> std::shared_ptr<Source> {
        if (shuffle_bytes == 0) {
          return MakeForkSafe<SequentialSource>(std::move(spans), interleave, checks, pool);
        }
        return MakeForkSafe<BlockShuffle>(
            std::make_unique<SequentialSource>(std::move(spans), interleave, checks, pool),
            shuffle_bytes, shuffle_key, pool);
      },
      "spans"_a, "interleave"_a, "checks"_a, "pool"_a, "shuffle_bytes"_a, "shuffle_key"_a);
  module.def(
      "indexed_source",
      [](std::shared_ptr<FileTable> files, BatchSchedule schedule, Share share,
         std::optional<uint64_t> key, Checks checks, SharedPool pool) -> std::shared_ptr<Source> {
        return MakeForkSafe<IndexedSource>(files, schedule, share, key, checks, pool);
      },
      "files"_a, "schedule"_a, "share"_a, "shuffle_key"_a, "checks"_a, "pool"_a);
  module.def(
      "permutation",
      [](uint64_t count, uint64_t key) {
        std::vector<uint64_t> order(count);
        std::iota(order.begin(), order.end(), uint64_t{0});
        Permutation(count, key).Apply(order);
        return Vector<uint64_t>(std::ssize(order), order.data());
      },
      "count"_a, "key"_a);
  module.def(
      "read_check_and_copy",
      [](const std::vector<FileInfo>& files, unsigned threads, uint64_t piece_bytes) {
        uint32_t sum = 0;
        WithoutGil([&] { sum = ReadCheckAndCopy(files, threads, piece_bytes); });
        return sum;
      },
      "files"_a, "threads"_a, "piece_bytes"_a);
  module.def("page_cache_room", PageCacheRoom);
}

}  // namespace fastrec::bindings
