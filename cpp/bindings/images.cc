// Lets the core's threads hand the rare image formats to Pillow.
#include "bindings/python.h"
#include "image/image_reader.h"

namespace fastrec::bindings {
namespace {

std::string ConvertWithGil(Bytes file, bool keeps_palette) {
  try {
    const py::object result = py::module_::import("fastrec._schema.rare_images")
                                  .attr("as_png")(py::bytes(file.text()), keeps_palette);
    if (py::isinstance<py::bytes>(result)) return result.cast<std::string>();
    const auto [cause, shape, detail] =
        result.cast<std::tuple<MismatchCause, Shape, std::string>>();
    Mismatch mismatch(cause, 0, shape);
    mismatch.detail = detail;
    throw mismatch;
  } catch (const py::error_already_set& error) {
    if (error.matches(
            PyExc_KeyboardInterrupt)) {  // Finish the image, and raise it again for the loop.
      std::string png = ConvertWithGil(file, keeps_palette);
      PyErr_SetInterrupt();
      return png;
    }
    if (error.matches(PyExc_MemoryError)) throw std::bad_alloc();
    throw std::runtime_error(error.what());
  }
}

std::string Convert(Bytes file, bool keeps_palette) {
  std::string png;
  std::exception_ptr error;
  TakeGilOrPark([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    try {
      png = ConvertWithGil(file, keeps_palette);
    } catch (const Mismatch&) {
      error = std::current_exception();
    } catch (const std::exception&) {  // Not all: the interpreter's end unwinds a thread too.
      error = std::current_exception();
    }
    PyGILState_Release(state);
  });
  if (error) std::rethrow_exception(error);
  return png;
}

}  // namespace

void BindImages(py::module_& module) {
  module.attr("HAS_IMAGES") = kReadsImages;
  module.attr("MOST_PIXELS") = kMostPixels;
  module.attr("LONGEST_SIDE") = kLongestSide;
  convert_to_png = Convert;
}

}  // namespace fastrec::bindings
