// The core's exceptions reach Python as `Fault(facts)`, which fastrec._faults puts into words.
#include "bindings/python.h"
#include "io/local_file.h"
#include "io/pipe.h"

namespace fastrec::bindings {
namespace {

PyObject* fault_type = nullptr;

template <class Facts>
void Raise(const Facts& facts) {
  py::set_error(fault_type, py::cast(facts, py::return_value_policy::copy));
}

void Translate(std::exception_ptr exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Damaged& facts) {
    Raise(facts);
  } catch (const Mismatch& facts) {
    Raise(facts);
  } catch (const FileError& facts) {
    Raise(facts);
  } catch (const FeedError& facts) {
    Raise(facts);
  } catch (const CountError& facts) {
    Raise(facts);
  } catch (const std::bad_alloc&) {
    py::set_error(PyExc_MemoryError,
                  "fastrec cannot get the memory for a batch. Lower batch_size, or check the "
                  "shapes and max_length in the schema.");
  }
}

}  // namespace

void BindFaults(py::module_& module) {
  fault_type = PyErr_NewException("fastrec._core.Fault", nullptr, nullptr);
  module.attr("Fault") = py::handle(fault_type);
  py::register_local_exception_translator(Translate);

  py::enum_<Cause>(module, "Cause")
      .value("LENGTH_CHECKSUM", Cause::kLengthChecksum)
      .value("PAYLOAD_CHECKSUM", Cause::kPayloadChecksum)
      .value("CUT_HEADER", Cause::kCutHeader)
      .value("CUT_PAYLOAD", Cause::kCutPayload)
      .value("ZERO_FILLED", Cause::kZeroFilled)
      .value("TOO_LARGE", Cause::kTooLarge)
      .value("BROKEN_STREAM", Cause::kBrokenStream)
      .value("INDEX_MISMATCH", Cause::kIndexMismatch);

  py::enum_<Problem>(module, "Problem")
      .value("MALFORMED", Problem::kMalformed)
      .value("UNKNOWN_KEY", Problem::kUnknownKey)
      .value("MISSING", Problem::kMissing)
      .value("WRONG_SECTION", Problem::kWrongSection)
      .value("WRONG_KIND", Problem::kWrongKind)
      .value("WRONG_COUNT", Problem::kWrongCount)
      .value("NOT_ONE_VALUE", Problem::kNotOneValue)
      .value("WRONG_SIZE", Problem::kWrongSize)
      .value("OUT_OF_RANGE", Problem::kOutOfRange)
      .value("TOO_LONG", Problem::kTooLong)
      .value("BAD_DIMENSION", Problem::kBadDimension)
      .value("SHAPES_DIFFER", Problem::kShapesDiffer)
      .value("NOT_A_TENSOR", Problem::kNotATensor)
      .value("TENSOR_AS_RAW", Problem::kTensorAsRaw)
      .value("TENSOR_TYPE", Problem::kTensorType)
      .value("TENSOR_SHAPE", Problem::kTensorShape)
      .value("TENSOR_TOO_LARGE", Problem::kTensorTooLarge);

  py::class_<Location>(module, "Location")
      .def(py::init<uint64_t, uint64_t, uint64_t>(), "file"_a, "record"_a, "offset"_a)
      .def_readonly("file", &Location::file)
      .def_readonly("record", &Location::record)
      .def_readonly("offset", &Location::offset);

  py::class_<Damaged>(module, "Damaged")
      .def_readwrite("where", &Damaged::where)
      .def_property_readonly("cause", [](const Damaged& d) { return d.damage.cause; })
      .def_property_readonly("lost_bytes", [](const Damaged& d) { return d.damage.lost_bytes; })
      .def_property_readonly("length", [](const Damaged& d) { return d.damage.length; });

  py::class_<Mismatch>(module, "Mismatch")
      .def_readwrite("where", &Mismatch::where)
      .def_readonly("problem", &Mismatch::problem)
      .def_readonly("found", &Mismatch::found)
      .def_readonly("shape", &Mismatch::shape)
      .def_readonly("column", &Mismatch::column)
      .def_readonly("step", &Mismatch::step)
      .def_property_readonly("payload", [](const Mismatch& m) { return py::bytes(m.payload); });

  py::class_<FileError>(module, "FileError")
      .def_readonly("file", &FileError::file)
      .def_readonly("code", &FileError::code);
  py::class_<FeedError>(module, "FeedError").def_readonly("file", &FeedError::file);
  py::class_<CountError>(module, "CountError");

  py::class_<Events>(module, "Events")
      .def_property_readonly("damage", [](const Events& e) { return e.losses.damage; })
      .def_property_readonly("mismatches", [](const Events& e) { return e.losses.mismatches; })
      .def_readonly("last", &Events::last)
      .def_readonly("unseen_columns", &Events::unseen_columns);
}

}  // namespace fastrec::bindings
