// The fast path of Writer.write(dict). It takes ordinary Python and numpy values, and leaves
// everything else, errors too, to _write/encode.py.
#include <array>
#include <cmath>

#include "bindings/exit_errors.h"
#include "bindings/python.h"
#include "proto/encoder.h"

namespace fastrec::bindings {
namespace {

// One value of a dict, as the list that holds it. Each `Add` and `Take` says whether it could.
struct PythonList {
  Kind kind = Kind::kNone;
  std::vector<int64_t> integers;
  std::vector<float> floats;
  std::vector<Bytes> strings;
  Shape shape;
  std::array<int64_t, 2> splits{};

  size_t size() const { return integers.size() + floats.size() + strings.size(); }

  // Integers among floats become floats, if that rounds none.
  bool BecomeFloats() {
    if (kind == Kind::kFloat) return true;
    if (kind == Kind::kBytes) return false;
    kind = Kind::kFloat;
    return std::ranges::all_of(std::exchange(integers, {}), [&](int64_t n) { return Add(n); });
  }
  bool Add(int64_t value) {
    if (kind == Kind::kFloat) {
      floats.push_back(static_cast<float>(value));
      return -(1 << 24) <= value && value <= 1 << 24;
    }
    integers.push_back(value);
    return std::exchange(kind, Kind::kInt64) != Kind::kBytes;
  }
  bool Add(double value) {
    if (!BecomeFloats()) return false;
    floats.push_back(static_cast<float>(value));
    // Whether a larger number may be rounded is for _schema/rounding.py to say.
    return !(std::abs(value) > 1 << 24) || double{floats.back()} == value;
  }
  bool Add(std::string_view value) {
    strings.push_back(Bytes::Of(value));
    return std::exchange(kind, Kind::kBytes) <= Kind::kBytes;
  }

  template <class T>
  bool AddAll(Bytes bytes) {
    if (kind == Kind::kNone) kind = std::is_integral_v<T> ? Kind::kInt64 : Kind::kFloat;
    if (std::is_same_v<T, float> && kind == Kind::kFloat && floats.empty()) {
      floats.resize(bytes.size / sizeof(float));
      Copy(reinterpret_cast<uint8_t*>(floats.data()), bytes);
      return true;
    }
    for (const uint8_t* at = bytes.data; at != bytes.end(); at += sizeof(T)) {
      if constexpr (std::is_same_v<T, bool>) {
        if (!Add(int64_t{*at != 0})) return false;
      } else if constexpr (std::is_integral_v<T>) {
        const T value = Load<T>(at);
        if (!std::in_range<int64_t>(value) || !Add(static_cast<int64_t>(value))) return false;
      } else if (!Add(double{Load<T>(at)})) {
        return false;
      }
    }
    return true;
  }

  // By the buffer protocol's format, which is longer for a foreign byte order.
  bool AddAll(std::string_view format, Bytes bytes) {
    switch (format.size() == 1 ? format[0] : 0) {
      case '?':
        return AddAll<bool>(bytes);
      case 'b':
        return AddAll<int8_t>(bytes);
      case 'B':
        return AddAll<uint8_t>(bytes);
      case 'h':
        return AddAll<int16_t>(bytes);
      case 'H':
        return AddAll<uint16_t>(bytes);
      case 'i':
        return AddAll<int32_t>(bytes);
      case 'I':
        return AddAll<uint32_t>(bytes);
      case 'l':
        return AddAll<long>(bytes);
      case 'L':
        return AddAll<unsigned long>(bytes);
      case 'q':
        return AddAll<int64_t>(bytes);
      case 'Q':
        return AddAll<uint64_t>(bytes);
      case 'f':
        return AddAll<float>(bytes);
      case 'd':
        return AddAll<double>(bytes);
      default:
        return false;
    }
  }

  bool TakeNumpy(PyObject* value, bool is_array) {
    Py_buffer view;
    if (PyObject_GetBuffer(value, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
      PyErr_Clear();
      return false;
    }
    const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
    if (is_array) shape.assign(view.shape, view.shape + view.ndim);
    return AddAll(view.format, {static_cast<uint8_t*>(view.buf), static_cast<size_t>(view.len)});
  }
};

std::optional<std::string_view> Utf8Of(PyObject* text) {
  if (!PyUnicode_CheckExact(text)) return std::nullopt;
  Py_ssize_t size;
  const char* data = PyUnicode_AsUTF8AndSize(text, &size);
  if (data) return std::string_view(data, static_cast<size_t>(size));
  PyErr_Clear();
  return std::nullopt;
}

class DictEncoder {
 public:
  // An output's name, its key, kind and shape, and whether it may be missing. -1 is any size.
  using Spec = std::tuple<py::str, std::string, uint8_t, Shape, bool>;

  // `kinds` holds the kind of each key whose values Python need not see any more. Only records
  // that keep to it are taken.
  DictEncoder(std::optional<std::vector<Spec>> specs, py::dict kinds)
      : specs_(std::move(specs)), kinds_(std::move(kinds)) {}

  // A framed Example, or None.
  py::object Encode(py::handle record) const {
    if (!PyDict_CheckExact(record.ptr())) return py::none();
    Gathered row(static_cast<size_t>(PyDict_Size(record.ptr())));
    if (!(specs_ ? TakeBySpecs(record.ptr(), row) : TakeAll(record.ptr(), row))) return py::none();
    Pool pool;
    GrowingBuffer out;
    EncodeRecords(row.columns, 1, pool, out);
    return ToPython(out.bytes());
  }

 private:
  struct Gathered {
    explicit Gathered(size_t size) : cells(size) { columns.reserve(size); }
    std::vector<PythonList> cells;
    std::vector<EncoderColumn> columns;  // Views of the cells.
  };

  bool TakeAll(PyObject* record, Gathered& row) const {
    PyObject *name, *value;
    for (Py_ssize_t at = 0; PyDict_Next(record, &at, &name, &value);) {
      const auto key = Utf8Of(name);
      if (!key) return false;
      if (value == Py_None) continue;
      PythonList& cell = row.cells[row.columns.size()];
      if (!TakeValue(value, cell) || !Append(*key, cell, row)) return false;
    }
    return true;
  }

  bool TakeBySpecs(PyObject* record, Gathered& row) const {
    PyObject *given, *value;
    for (Py_ssize_t at = 0; PyDict_Next(record, &at, &given, &value);) {
      if (!PyUnicode_CheckExact(given)) return false;  // So that no look-up runs Python code.
    }
    size_t found = 0;
    for (const auto& [name, key, number, shape, optional] : *specs_) {
      value = PyDict_GetItem(record, name.ptr());
      found += value != nullptr;
      if (!value || value == Py_None) {
        if (optional) continue;
        return false;
      }
      PythonList& cell = row.cells[row.columns.size()];
      const auto kind = static_cast<Kind>(number);
      if (!TakeValue(value, cell) || (kind == Kind::kFloat && !cell.BecomeFloats())) return false;
      if (cell.kind == Kind::kNone) cell.kind = kind;
      const bool fits = std::ranges::equal(
          shape, cell.shape, [](int64_t want, int64_t have) { return want == -1 || want == have; });
      if (cell.kind != kind || !fits || !Append(key, cell, row)) return false;
    }
    return found == row.cells.size();
  }

  bool TakeValue(PyObject* value, PythonList& cell) const {
    if (py::type::handle_of(value).is(ndarray_)) return cell.TakeNumpy(value, true);
    if (!PyList_CheckExact(value) && !PyTuple_CheckExact(value)) return TakeScalar(value, cell);
    const Py_ssize_t size = PySequence_Fast_GET_SIZE(value);
    cell.shape = {size};
    PyObject** items = PySequence_Fast_ITEMS(value);
    return std::all_of(items, items + size, [&](PyObject* item) { return TakeScalar(item, cell); });
  }

  bool TakeScalar(PyObject* value, PythonList& cell) const {
    if (PyLong_CheckExact(value) || PyBool_Check(value)) {
      int overflow;
      const int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
      return !overflow && cell.Add(number);
    }
    if (PyFloat_CheckExact(value)) return cell.Add(PyFloat_AS_DOUBLE(value));
    if (PyBytes_CheckExact(value)) return cell.Add(BytesOf(value).text());
    if (const auto text = Utf8Of(value)) return cell.Add(*text);
    return PySet_Contains(scalars_.ptr(), py::type::handle_of(value).ptr()) == 1 &&
           cell.TakeNumpy(value, false);
  }

  bool Append(std::string_view key, PythonList& cell, Gathered& row) const {
    cell.splits[1] = static_cast<int64_t>(cell.size());
    if (cell.size() != 0) {
      PyObject* known = PyDict_GetItem(kinds_.ptr(), ToPython(Bytes::Of(key)).ptr());
      if (!known) return false;
      const auto kind = static_cast<Kind>(PyLong_AsLong(known));
      if (kind == Kind::kFloat && !specs_ ? !cell.BecomeFloats() : cell.kind != kind) return false;
    }
    EncoderColumn& column = row.columns.emplace_back();
    column.key = key;
    column.kind = cell.kind;
    column.integers = cell.integers;
    column.floats = cell.floats;
    column.strings = std::move(cell.strings);
    column.cell_splits = cell.splits;
    return true;
  }

  static py::set NumpyScalars() {
    py::set types;
    for (const char code : std::string_view("?bBhHiIlLqQfd")) {
      types.add(py::dtype(std::string(1, code)).attr("type"));
    }
    return types;
  }

  std::optional<std::vector<Spec>> specs_;
  py::dict kinds_;
  py::object ndarray_ = py::module_::import("numpy").attr("ndarray");
  py::set scalars_ = NumpyScalars();
};

// The framed records in `hands` parts, of which part i has records i, i + hands and so on.
py::tuple Deal(py::handle framed, size_t hands) {
  const Bytes all = BytesOf(framed);
  std::vector<std::string> parts;
  size_t count = 0;
  for (size_t at = 0; at < all.size; ++count) {
    const size_t left = all.size - at;
    if (!hands || left < kFramingBytes || Load<uint64_t>(all.data + at) > left - kFramingBytes) {
      throw std::invalid_argument("only whole records can be dealt");
    }
    const size_t size = kFramingBytes + Load<uint64_t>(all.data + at);
    if (count < hands) parts.emplace_back();
    parts[count % hands] += all.text().substr(at, size);
    at += size;
  }
  py::list dealt;
  for (const std::string& part : parts) dealt.append(py::bytes(part));
  return py::make_tuple(dealt, count);
}

}  // namespace

void BindWriting(py::module_& module) {
  py::class_<DictEncoder>(module, "DictEncoder")
      .def(py::init<std::optional<std::vector<DictEncoder::Spec>>, py::dict>())
      .def("encode", &DictEncoder::Encode);
  module.def("deal", Deal);
  module.def("add_exit_error", ExitErrors::Add);
  module.def("remove_exit_error", ExitErrors::Remove);
  module.def("exit_if_errors", [] { ExitErrors::ExitIfAny(0); });
}

}  // namespace fastrec::bindings
