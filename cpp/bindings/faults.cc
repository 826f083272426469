// The core's exceptions reach Python as `Fault(facts)`, which fastrec._messages.faults puts into
// words.
#include "bindings/python.h"
#include "io/local_file.h"
#include "io/pipe.h"
#include "source/span_list.h"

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
  } catch (const PipeError& facts) {
    Raise(facts);
  } catch (const NotAsListed& facts) {
    Raise(facts);
  } catch (const CountError& facts) {
    Raise(facts);
  } catch (const OutputTooLarge& facts) {
    Raise(facts);
  } catch (const NoMemory& facts) {
    const py::str text(
        "fastrec cannot get {:,} bytes of memory for a record or a buffer. Lower batch_size, "
        "threads or shuffle_buffer_bytes, or give the process more memory.");
    py::set_error(PyExc_MemoryError, text.format(facts.bytes));
  } catch (const std::bad_alloc&) {
    py::set_error(PyExc_MemoryError,
                  "fastrec has run out of memory. Lower batch_size, threads or "
                  "shuffle_buffer_bytes, or give the process more memory.");
  }
}

}  // namespace

void BindFaults(py::module_& module) {
  fault_type = PyErr_NewException("fastrec._core.Fault", nullptr, nullptr);
  module.attr("Fault") = py::handle(fault_type);
  py::register_local_exception_translator(Translate);

  py::enum_<DamageCause>(module, "DamageCause")
      .value("LENGTH_CHECKSUM", DamageCause::kLengthChecksum)
      .value("PAYLOAD_CHECKSUM", DamageCause::kPayloadChecksum)
      .value("CUT_HEADER", DamageCause::kCutHeader)
      .value("CUT_PAYLOAD", DamageCause::kCutPayload)
      .value("ZERO_FILLED", DamageCause::kZeroFilled)
      .value("TOO_LARGE", DamageCause::kTooLarge)
      .value("BROKEN_STREAM", DamageCause::kBrokenStream)
      .value("WRONG_INDEX", DamageCause::kWrongIndex)
      .value("TORN", DamageCause::kTorn)
      .value("COPIED", DamageCause::kCopied);

  py::enum_<MismatchCause>(module, "MismatchCause")
      .value("MALFORMED", MismatchCause::kMalformed)
      .value("UNKNOWN_KEY", MismatchCause::kUnknownKey)
      .value("MISSING", MismatchCause::kMissing)
      .value("WRONG_SECTION", MismatchCause::kWrongSection)
      .value("WRONG_KIND", MismatchCause::kWrongKind)
      .value("WRONG_COUNT", MismatchCause::kWrongCount)
      .value("NOT_ONE_VALUE", MismatchCause::kNotOneValue)
      .value("WRONG_SIZE", MismatchCause::kWrongSize)
      .value("OUT_OF_RANGE", MismatchCause::kOutOfRange)
      .value("TOO_LONG", MismatchCause::kTooLong)
      .value("BAD_DIMENSION", MismatchCause::kBadDimension)
      .value("SHAPES_DIFFER", MismatchCause::kShapesDiffer)
      .value("NOT_A_TENSOR", MismatchCause::kNotATensor)
      .value("HEADER_AS_RAW", MismatchCause::kHeaderAsRaw)
      .value("TENSOR_TYPE", MismatchCause::kTensorType)
      .value("TENSOR_SHAPE", MismatchCause::kTensorShape)
      .value("TENSOR_TOO_LARGE", MismatchCause::kTensorTooLarge)
      .value("NOT_AN_IMAGE", MismatchCause::kNotAnImage)
      .value("BROKEN_IMAGE", MismatchCause::kBrokenImage)
      .value("IMAGE_TOO_LARGE", MismatchCause::kImageTooLarge)
      .value("IMAGE_DEPTH", MismatchCause::kImageDepth)
      .value("BLENDED_INDICES", MismatchCause::kBlendedIndices)
      .value("FRAMES_DIFFER", MismatchCause::kFramesDiffer)
      .value("LENGTHS_DIFFER", MismatchCause::kLengthsDiffer)
      .value("OVER_BUDGET", MismatchCause::kOverBudget)
      .value("UNPLANNED_LENGTH", MismatchCause::kUnplannedLength)
      .value("IMAGE_SIZE", MismatchCause::kImageSize)
      .value("WRONG_STEPS", MismatchCause::kWrongSteps)
      .value("BROKEN_ZLIB", MismatchCause::kBrokenZlib)
      .value("INFLATES_TOO_FAR", MismatchCause::kInflatesTooFar)
      .value("MEMBERS_DIFFER", MismatchCause::kMembersDiffer)
      .value("BAD_PARTITION", MismatchCause::kBadPartition)
      .value("PARTITION_STEPS", MismatchCause::kPartitionSteps)
      .value("INDEX_COUNT", MismatchCause::kIndexCount)
      .value("INDEX_OUT_OF_RANGE", MismatchCause::kIndexOutOfRange)
      .value("BLENDED_MASK", MismatchCause::kBlendedMask)
      .value("GREY_PALETTE", MismatchCause::kGreyPalette)
      .value("MASK_PROPORTIONS", MismatchCause::kMaskProportions)
      .value("NEEDS_PILLOW", MismatchCause::kNeedsPillow)
      .value("ANIMATED", MismatchCause::kAnimated)
      .value("UNKNOWN_VALUE", MismatchCause::kUnknownValue);

  py::class_<Location>(module, "Location")
      .def(py::init<uint64_t, uint64_t, uint64_t>(), "file"_a, "record"_a, "offset"_a)
      .def_readonly("file", &Location::file)
      .def_readonly("record", &Location::record)
      .def_readonly("offset", &Location::offset);

  py::class_<Damaged>(module, "Damaged")
      .def_readwrite("where", &Damaged::where)
      .def_property_readonly("cause", [](const Damaged& d) { return d.damage.cause; })
      .def_property_readonly("skipped_bytes",
                             [](const Damaged& d) { return d.damage.skipped_bytes; })
      .def_property_readonly("length", [](const Damaged& d) { return d.damage.length; });

  py::class_<Mismatch>(module, "Mismatch")
      .def_readwrite("where", &Mismatch::where)
      .def_readonly("cause", &Mismatch::cause)
      .def_readonly("found", &Mismatch::found)
      .def_readonly("shape", &Mismatch::shape)
      .def_readonly("column", &Mismatch::column)
      .def_property_readonly("detail", [](const Mismatch& m) { return py::bytes(m.detail); })
      .def_readonly("member", &Mismatch::member)
      .def_readonly("timestep", &Mismatch::timestep)
      .def_property_readonly("payload", [](const Mismatch& m) { return py::bytes(m.payload); });

  py::class_<FileError>(module, "FileError")
      .def_readonly("file", &FileError::file)
      .def_readonly("code", &FileError::code);
  py::class_<PipeError>(module, "PipeError").def_readonly("file", &PipeError::file);
  py::class_<NotAsListed>(module, "NotAsListed")
      .def_readonly("file", &NotAsListed::file)
      .def_readonly("found", &NotAsListed::found);
  py::class_<CountError>(module, "CountError");
  py::class_<OutputTooLarge>(module, "OutputTooLarge")
      .def_readonly("column", &OutputTooLarge::column)
      .def_readonly("shape", &OutputTooLarge::shape)
      .def_readonly("bytes", &OutputTooLarge::bytes);

  py::class_<Events>(module, "Events")
      .def_property_readonly("damage", [](const Events& e) { return e.skipped.damage; })
      .def_property_readonly("mismatches", [](const Events& e) { return e.skipped.mismatches; })
      .def_readonly("changed_files", &Events::changed_files)
      .def_readonly("draining", &Events::draining)
      .def_readonly("last", &Events::last);
}

}  // namespace fastrec::bindings
