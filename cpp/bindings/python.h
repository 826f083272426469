// What the binding files share. Only this folder sees Python.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include "pipeline/pipeline.h"

namespace fastrec::bindings {

namespace py = pybind11;
using namespace py::literals;

void BindFaults(py::module_& module);
void BindSchema(py::module_& module);
void BindIds(py::module_& module);
void BindPipe(py::module_& module);
void BindSources(py::module_& module);
void BindImages(py::module_& module);
void BindPlans(py::module_& module);
void BindLoaders(py::module_& module);
void BindWindows(py::module_& module);
void BindPipeline(py::module_& module);
void BindRecords(py::module_& module);
void BindWriting(py::module_& module);
void BindTensorFlow(py::module_& module);

// Runs `take_gil`. While the interpreter shuts down, Python before 3.14 ends any other thread that
// asks for the GIL by unwinding its stack, which would free Python objects without the GIL. Such a
// thread is parked here instead, until the process is gone.
template <class TakeGil>
void TakeGilOrPark(TakeGil take_gil) {
  struct Parking {
    bool unwinding = true;
    ~Parking() {
      while (unwinding) pause();
    }
  } parking;
  take_gil();
  parking.unwinding = false;
}

// Runs `work`, which must not touch Python, while other Python threads go on.
template <class Work>
void WithoutGil(Work work) {
  std::exception_ptr error;
  PyThreadState* thread = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    error = std::current_exception();
  }
  TakeGilOrPark([&] { PyEval_RestoreThread(thread); });
  if (error) std::rethrow_exception(error);
}

using SharedPool = std::shared_ptr<Pool>;

// In a forked child, a lock in the object may be held by a thread that is gone, and its condition
// variables may count sleepers that never wake. So there it is left alone.
template <class T, class... Arguments>
std::shared_ptr<T> MakeForkSafe(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [fork = ForkWatch()](T* object) {
            if (!fork.forked()) delete object;
          }};
}

// The memory of a contiguous bytes-like object, pinned for as long as this lives.
class View {
 public:
  explicit View(py::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_SIMPLE) != 0) throw py::error_already_set();
  }
  View(const View&) = delete;
  ~View() { PyBuffer_Release(&view_); }

  Bytes bytes() const {
    return {static_cast<const uint8_t*>(view_.buf), static_cast<size_t>(view_.len)};
  }

 private:
  Py_buffer view_;
};

inline py::bytes ToPython(Bytes bytes) { return {bytes.text().data(), bytes.size}; }

// A view of a `bytes` object. Throws TypeError for anything else.
inline Bytes BytesOf(py::handle object) {
  return Bytes::Of(py::bytes(py::reinterpret_borrow<py::object>(object)));
}

template <class T>
using Vector = py::array_t<T, py::array::c_style>;

template <class T>
std::span<const T> SpanOf(const Vector<T>& array) {
  return {array.data(), static_cast<size_t>(array.size())};
}

// A schema with the names and numpy dtypes of its outputs.
struct Outputs {
  std::shared_ptr<const Schema> schema;
  std::vector<py::object> names;
  std::vector<py::dtype> dtypes;
  py::object join_strings;  // None, or what makes arrays of strings from their offsets and data.

  // {name: array, or (values, row splits, ...)}. The arrays take over the batch's memory.
  py::dict Wrap(Batch& batch) const;
};

// What comes with a batch besides its arrays: grounds for warnings, and the end of the epoch.
struct Events {
  Skipped skipped;
  bool last = false;
  std::vector<uint64_t> changed_files{};
  bool draining = false;

  static py::object Of(Delivery& delivery) {
    if (!delivery.has_events()) return py::none();
    return py::cast(Events{std::move(delivery.batch.skipped), delivery.last,
                           std::move(delivery.changed_files), delivery.draining});
  }
};

struct PythonPipeline {
  std::shared_ptr<Pipeline> pipeline;
  std::shared_ptr<const Outputs> outputs;
};

// How long to wait before looking for Ctrl-C.
inline constexpr std::chrono::milliseconds kPollInterval{50};

}  // namespace fastrec::bindings
