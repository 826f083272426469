#include "bindings/python.h"
#include "simd/kernels.h"

PYBIND11_MODULE(_core, module) {
  using namespace fastrec::bindings;
  module.doc() = "fastrec's C++ core. Private: it may change in any release.";
  module.attr("KERNELS") = fastrec::ActiveKernels().name;
  module.attr("UNBOUNDED") = fastrec::kUnbounded;
  module.attr("LARGEST_RECORD") = fastrec::kLargestRecord;
  BindFaults(module);
  BindSchema(module);
  BindSources(module);
  BindPipeline(module);
  BindRecords(module);
  BindTensorFlow(module);
}
