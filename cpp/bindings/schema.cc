// From Python's columns to the core's, and from its batches to numpy.
#include "bindings/python.h"

namespace fastrec::bindings {
namespace {

template <class T>
T Get(py::handle object, const char* name) {
  return object.attr(name).cast<T>();
}

Varying VaryingFrom(py::handle varying) {
  Varying made{Get<bool>(varying, "padded"), Get<std::optional<uint64_t>>(varying, "max_length"),
               Get<bool>(varying, "truncate"), Get<bool>(varying, "exact")};
  for (py::handle partition : varying.attr("partitions")) {
    made.partitions.push_back({Get<RowPartition::Kind>(partition, "kind"),
                               Get<std::string>(partition, "key"),
                               Get<int64_t>(partition, "size")});
  }
  return made;
}

// `size` is a key, or an Element.
NamedDimension NamedFrom(size_t axis, py::handle size) {
  if (py::isinstance<py::bytes>(size)) return {axis, size.cast<std::string>()};
  return {axis, Get<std::string>(size, "key"), Get<uint64_t>(size, "position"),
          Get<uint64_t>(size, "stride")};
}

// `source` is a Column of the Python layer whose spec is a fastrec.Image.
ImageOptions ImageOptionsFrom(py::handle source) {
  const py::object spec = source.attr("spec");
  ImageOptions options;
  if (const auto size = Get<std::optional<std::array<uint32_t, 2>>>(spec, "size")) {
    options.size = {(*size)[0], (*size)[1]};
  }
  options.channels = Get<uint32_t>(spec, "_decoded_channels");
  options.sixteen_bits = Get<py::dtype>(spec, "dtype").itemsize() == 2;
  const auto resample = Get<std::optional<std::string>>(spec, "resample");
  if (resample == "nearest") options.resample = ImageOptions::Resample::kNearest;
  if (resample == "bicubic") options.resample = ImageOptions::Resample::kBicubic;
  if (resample == "lanczos") options.resample = ImageOptions::Resample::kLanczos;
  options.exact = options.size && resample == "none";
  if (!resample) {
    using enum ImageOptions::MaskCheck;
    options.mask_check = Get<bool>(source, "among_images") ? kAll : kGrey;
    if (Get<bool>(source, "named_mask")) options.mask_check = kNamed;
  }
  options.grey_palette = Get<ImageOptions::GreyPalette>(spec, "_grey_palette");
  options.as_tensorflow = Get<bool>(spec, "_as_tensorflow");
  options.view = Get<uint64_t>(spec, "view");
  options.flip = Get<bool>(spec, "flip");
  const py::object crop = spec.attr("crop");
  if (py::hasattr(crop, "fraction")) {
    options.crop = ImageOptions::Crop::kCenter;
    options.fraction = Get<double>(crop, "fraction");
  } else if (py::hasattr(crop, "fill")) {
    options.crop = ImageOptions::Crop::kLetterbox;
    options.fill = Get<uint16_t>(crop, "fill");
  } else if (!crop.is_none()) {
    options.crop = ImageOptions::Crop::kRandomResized;
    options.scale = Get<std::array<double, 2>>(crop, "scale");
    options.ratio = Get<std::array<double, 2>>(crop, "ratio");
  }
  return options;
}

// `source` is a Column of the Python layer.
Column ColumnFrom(py::handle source) {
  Column column;
  column.encoding = Get<Encoding>(source, "encoding");
  column.type = static_cast<Type>(Get<uint8_t>(source, "type_code"));
  column.big_endian = Get<bool>(source, "big_endian");
  column.key = Get<std::string>(source, "key");
  column.compressed = Get<bool>(source, "compressed");
  column.reinterpret = Get<bool>(source, "reinterpret");
  if (const py::object ids = source.attr("ids"); !ids.is_none())
    column.ids = Get<Ids>(ids, "_native");
  column.by_file = Get<std::vector<std::optional<std::string>>>(source, "by_file");
  column.first_file = Get<uint64_t>(source, "first_file");
  column.stacked = Get<std::vector<std::string>>(source, "stacked");
  if (const auto aliases = Get<std::vector<std::string>>(source, "aliases"); !aliases.empty()) {
    column.key = aliases[0];
    if (!column.stacked.empty()) column.stacked = aliases;
  }
  if (const py::object sparse = source.attr("sparse"); !sparse.is_none()) {
    column.sparse = {Get<std::vector<std::string>>(sparse, "keys"), Get<Shape>(sparse, "size"),
                     Get<bool>(sparse, "already_sorted")};
  }
  for (py::handle size : source.attr("shape")) {
    const bool given = py::isinstance<py::int_>(size);
    if (!given && !size.is_none()) column.named.push_back(NamedFrom(column.shape.size(), size));
    column.shape.push_back(given ? size.cast<int64_t>() : -1);
    column.free |= given && column.shape.back() < 0;
  }
  if (column.encoding == Encoding::kImage) column.image = ImageOptionsFrom(source);
  column.mask_of = Get<std::vector<size_t>>(source, "mask_of");
  column.cell = VaryingFrom(source.attr("cell"));
  column.sequence = Get<bool>(source, "sequence");
  column.repeated = Get<bool>(source, "repeated");
  column.or_feature = Get<bool>(source, "or_feature");
  column.required = Get<bool>(source, "required");
  column.timesteps = VaryingFrom(source.attr("timesteps"));
  column.window = Get<Shape>(source, "window");
  column.default_value = Get<std::vector<std::string>>(source, "default");
  column.pad = Get<std::string>(source, "pad");
  column.eos = Get<std::string>(source, "eos");
  column.whole_row = Get<uint32_t>(source, "whole_row");
  column.length_of = Get<size_t>(source, "length_of");
  return column;
}

// Through numpy's C API, because py::array's constructor costs twice as much.
py::object NewArray(const py::dtype& dtype, Shape& shape, void* data) {
  static_assert(sizeof(Py_intptr_t) == sizeof(int64_t));
  auto& numpy = py::detail::npy_api::get();
  PyObject* array = numpy.PyArray_NewFromDescr_(
      numpy.PyArray_Type_, dtype.inc_ref().ptr(), static_cast<int>(shape.size()),
      reinterpret_cast<Py_intptr_t*>(shape.data()), nullptr, data,
      data ? py::detail::npy_api::NPY_ARRAY_WRITEABLE_ : 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(array);
}

py::object ToNumpy(Array& array, const py::dtype& dtype) {
  if (array.type == Type::kBytes) {
    py::object objects = NewArray(dtype, array.shape, nullptr);
    auto* slots = reinterpret_cast<PyObject**>(py::detail::array_proxy(objects.ptr())->data);
    for (size_t i = 0, count = ElementsOf(array.shape); i < count; ++i) {
      const auto text = Load<Bytes>(array.buffer.data() + i * sizeof(Bytes)).text();
      Py_XSETREF(slots[i], PyBytes_FromStringAndSize(text.data(), std::ssize(text)));
      if (!slots[i]) throw py::error_already_set();
    }
    return objects;
  }
  py::object numbers = NewArray(dtype, array.shape, array.buffer.data());
  PyObject* owner = PyCapsule_New(array.buffer.data(), nullptr, [](PyObject* capsule) {
    Buffer::Free(PyCapsule_GetPointer(capsule, nullptr));
  });
  if (!owner) throw py::error_already_set();
  array.buffer.Release();
  if (py::detail::npy_api::get().PyArray_SetBaseObject_(numbers.ptr(), owner) != 0) {
    throw py::error_already_set();
  }
  return numbers;
}

// `join(shape, offsets, data)` of an array of strings.
py::object Joined(const Array& array, const py::object& join) {
  const size_t count = ElementsOf(array.shape);
  const auto string = [&](size_t i) {
    return Load<Bytes>(array.buffer.data() + i * sizeof(Bytes));
  };
  Vector<int64_t> offsets(static_cast<py::ssize_t>(count + 1));
  int64_t* const starts = offsets.mutable_data();
  starts[0] = 0;
  for (size_t i = 0; i < count; ++i)
    starts[i + 1] = starts[i] + static_cast<int64_t>(string(i).size);
  constexpr size_t kShort = 16;  // Copied whole, which is quicker than a call. Strings have slack.
  Vector<uint8_t> data(starts[count] + int64_t{kShort});
  uint8_t* const to = data.mutable_data();
  for (size_t i = 0; i < count; ++i) {
    const Bytes value = string(i);
    if (value.size - 1 < kShort) {
      std::memcpy(to + starts[i], value.data, kShort);
    } else {
      Copy(to + starts[i], value);
    }
  }
  std::memset(to + starts[count], 0, kShort);
  return join(py::tuple(py::cast(array.shape)), offsets, data);
}

}  // namespace

py::dict Outputs::Wrap(Batch& batch) const {
  py::dict outputs;
  auto array = batch.arrays.begin();
  const auto next = [&](const py::dtype& dtype) {
    Array& taken = *array++;
    const bool joins = taken.type == Type::kBytes && !join_strings.is_none();
    return joins ? Joined(taken, join_strings) : ToNumpy(taken, dtype);
  };
  for (size_t i = 0; i < names.size(); ++i) {
    const Column& column = schema->columns[i];
    py::object output;
    if (const size_t more = column.structure_arrays()) {
      py::tuple parts(1 + more);
      const size_t values = column.sparse ? 1 : 0;
      for (size_t j = 0; j <= more; ++j) {
        parts[j] = next(j == values ? dtypes[i] : py::dtype::of<int64_t>());
      }
      output = parts;
    } else {
      output = next(dtypes[i]);
    }
    if (PyDict_SetItem(outputs.ptr(), names[i].ptr(), output.ptr()) != 0) {
      throw py::error_already_set();
    }
  }
  return outputs;
}

void BindSchema(py::module_& module) {
  py::enum_<Encoding>(module, "Encoding")
      .value("LIST", Encoding::kList)
      .value("RAW", Encoding::kRaw)
      .value("TENSOR", Encoding::kTensor)
      .value("LENGTH", Encoding::kLength)
      .value("PAYLOAD", Encoding::kPayload)
      .value("CHECKSUM", Encoding::kChecksum)
      .value("OFFSET", Encoding::kOffset)
      .value("IMAGE", Encoding::kImage)
      .value("GEOMETRY", Encoding::kGeometry)
      .value("NUMBER", Encoding::kNumber)
      .value("SOURCE", Encoding::kSource)
      .value("PRESENT", Encoding::kPresent)
      .value("HAS_LIST", Encoding::kHasList)
      .value("HAS_FEATURE_LIST", Encoding::kHasFeatureList)
      .value("VALUE_MAP", Encoding::kValueMap)
      .value("PARTITION", Encoding::kPartition);
  py::enum_<RowPartition::Kind>(module, "PartitionKind")
      .value("ROW_LENGTHS", RowPartition::Kind::kRowLengths)
      .value("ROW_SPLITS", RowPartition::Kind::kRowSplits)
      .value("ROW_STARTS", RowPartition::Kind::kRowStarts)
      .value("ROW_LIMITS", RowPartition::Kind::kRowLimits)
      .value("VALUE_ROW_IDS", RowPartition::Kind::kValueRowIds)
      .value("UNIFORM_ROW_LENGTH", RowPartition::Kind::kUniformRowLength)
      .value("EVEN_ROWS", RowPartition::Kind::kEvenRows);
  py::enum_<ImageOptions::GreyPalette>(module, "GreyPalette")
      .value("INDICES", ImageOptions::GreyPalette::kIndices)
      .value("LEVELS", ImageOptions::GreyPalette::kLevels)
      .value("REFUSED", ImageOptions::GreyPalette::kRefused);

  py::class_<Outputs, std::shared_ptr<Outputs>>(module, "Outputs")
      .def(py::init([](const py::sequence& sources, bool closed, uint64_t largest_cell,
                       std::vector<size_t> measured, uint64_t longest, py::object join_strings) {
             auto outputs = std::make_shared<Outputs>();
             outputs->join_strings = std::move(join_strings);
             std::vector<Column> columns;
             for (py::handle source : sources) {
               columns.push_back(ColumnFrom(source));
               outputs->names.push_back(source.attr("name"));
               outputs->dtypes.push_back(Get<py::dtype>(source, "dtype"));
             }
             outputs->schema = std::make_shared<Schema>(std::move(columns), closed, largest_cell,
                                                        std::move(measured), longest);
             return outputs;
           }),
           "columns"_a, "closed"_a, "largest_cell"_a, "measured"_a, "longest"_a, "join_strings"_a);
}

}  // namespace fastrec::bindings
