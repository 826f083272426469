// Single records with no schema: looking into them, and writing them.
#include "bindings/python.h"
#include "proto/encoder.h"
#include "proto/file_format.h"
#include "proto/survey.h"
#include "proto/tensor_proto.h"
#include "record/framing.h"
#include "simd/kernels.h"

namespace fastrec::bindings {
namespace {

// (kind, values), with an array for numbers and a list for bytes.
py::tuple KindAndValues(const List& list) {
  const auto kind = static_cast<int>(list.kind);
  if (list.kind == Kind::kFloat) {
    Vector<float> floats(static_cast<py::ssize_t>(CountValues(list)));
    Copy(reinterpret_cast<uint8_t*>(floats.mutable_data()), list.values);
    return py::make_tuple(kind, floats);
  }
  if (list.kind == Kind::kInt64) {
    std::vector<int64_t> integers;
    DecodeIntegers(list, integers);
    return py::make_tuple(kind, Vector<int64_t>(std::ssize(integers), integers.data()));
  }
  py::list strings;
  ForEachString(list, [&](Bytes string) { strings.append(ToPython(string)); });
  return py::make_tuple(kind, strings);
}

py::object ContentsOf(py::handle record) {
  Pool pool;
  Scratch scratch{pool};
  Contents contents;
  try {
    contents = ParseContents(scratch.arena.Keep(pool, BytesOf(record)), scratch);
  } catch (const Mismatch&) {
    return py::none();
  }
  py::list entries;
  for (const auto& [name, lists] : contents) {
    py::list timesteps;
    for (const List& list : lists) timesteps.append(KindAndValues(list));
    entries.append(py::make_tuple(py::bytes(name.second), name.first == kFeatureLists, timesteps));
  }
  return entries;
}

std::optional<std::string_view> FileFormatName(py::handle value) {
  const std::string_view name = FileFormatOf(BytesOf(value)).name;
  return name.empty() ? std::nullopt : std::optional(name);
}

// (type code, shape), or None.
py::object TensorHeader(py::handle value) {
  Pool pool;
  const Buffer copy = Buffer::CopyOf(pool, BytesOf(value));
  try {
    const TensorProto tensor({copy.data(), BytesOf(value).size});
    return py::make_tuple(static_cast<int>(tensor.type()), tensor.shape());
  } catch (const Mismatch&) {
    return py::none();
  }
}

template <class T>
py::object Bounds(const MinMax<T>& extent) {
  return extent.empty() ? py::object(py::none()) : py::make_tuple(extent.low, extent.high);
}

py::list TalliesOf(const Survey& survey) {
  py::list all;
  for (const auto& [name, tally] : survey.tallies()) {
    py::dict formats;
    for (const auto& [format, sample] : tally.formats) {
      formats[py::str(format)] = py::make_tuple(sample.values, py::bytes(sample.start));
    }
    all.append(py::dict("key"_a = py::bytes(name.second), "is_list"_a = name.first == kFeatureLists,
                        "records"_a = tally.records, "lists"_a = tally.lists,
                        "declared"_a = static_cast<int>(tally.declared),
                        "timesteps"_a = Bounds(tally.timesteps), "counts"_a = Bounds(tally.counts),
                        "integers"_a = Bounds(tally.integers), "floats"_a = Bounds(tally.floats),
                        "sizes"_a = Bounds(tally.sizes), "nans"_a = tally.nans,
                        "infinities"_a = tally.infinities, "formats"_a = formats));
  }
  return all;
}

// Returns how many of the records are Examples.
size_t AddToSurvey(Survey& survey, const py::iterable& records) {
  Pool pool;
  Scratch scratch{pool};
  size_t examples = 0;
  for (py::handle record : records) {
    scratch.Clear();
    examples += survey.Add(scratch.arena.Keep(pool, BytesOf(record)), scratch);
  }
  return examples;
}

// Each column is (key, kind, values, cell splits, timestep splits or None, rows or None). The
// values are an int64 or float32 array, or a list of bytes.
py::bytes Encode(const py::list& sources, size_t rows) {
  std::vector<EncoderColumn> columns;
  std::vector<py::object> alive;
  auto numbers = [&]<class T>(py::handle array, T) {
    const auto vector = array.cast<Vector<T>>();
    alive.push_back(vector);
    return SpanOf(vector);
  };
  for (py::handle source : sources) {
    const auto fields = source.cast<py::tuple>();
    EncoderColumn& column = columns.emplace_back();
    column.key = fields[0].cast<std::string>();
    column.kind = static_cast<Kind>(fields[1].cast<uint8_t>());
    const py::object values = fields[2];
    if (column.kind == Kind::kInt64) {
      column.integers = numbers(values, int64_t{});
    } else if (column.kind == Kind::kFloat) {
      column.floats = numbers(values, float{});
    } else {
      const auto strings = py::tuple(values);
      alive.push_back(strings);
      for (py::handle string : strings) column.strings.push_back(BytesOf(string));
    }
    column.cell_splits = numbers(fields[3], int64_t{});
    if (!fields[4].is_none()) column.timestep_splits = numbers(fields[4], int64_t{});
    if (!fields[5].is_none()) column.rows = numbers(fields[5], int64_t{});
  }
  Pool pool;
  GrowingBuffer out;
  EncodeRecords(columns, rows, pool, out);  // With the GIL, since the arrays are the caller's.
  return ToPython(out.bytes());
}

py::bytes Frame(py::handle payload) {
  const View view(payload);
  std::string framed(kFramingBytes + view.bytes().size, '\0');
  auto* header = reinterpret_cast<uint8_t*>(framed.data());
  Copy(header + kHeaderBytes, view.bytes());
  WriteFrame(header, view.bytes().size);
  return framed;
}

void BindKernels(py::module_& module) {
  py::class_<Kernels>(module, "Kernels")
      .def_property_readonly("name", [](const Kernels& kernels) { return kernels.name; })
      .def("crc32c", [](const Kernels& kernels, py::handle data) {
        const View view(data);
        return kernels.extend_crc(0, view.bytes().data, view.bytes().size);
      });
  module.def("supported_kernels", SupportedKernels, py::return_value_policy::reference);
}

}  // namespace

void BindRecords(py::module_& module) {
  module.def("contents", ContentsOf, "record"_a);
  module.def("file_format", FileFormatName, "value"_a);
  module.def("tensor_header", TensorHeader, "value"_a);
  py::class_<Survey>(module, "Survey")
      .def(py::init<>())
      .def("add", AddToSurvey, "records"_a)
      .def("tallies", TalliesOf);
  module.def("encode", Encode, "columns"_a, "rows"_a);
  module.def("frame", Frame, "payload"_a);
  module.def("find_header", [](py::handle data) { return FindHeader(View(data).bytes()); });
  module.def("repair_length", [](py::handle data) {
    const Bytes header = BytesOf(data);
    return header.size < kHeaderBytes ? std::nullopt : RepairLength(header.data);
  });
  BindKernels(module);
}

}  // namespace fastrec::bindings
