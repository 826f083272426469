#include "bindings/python.h"
#include "io/mapping.h"
#include "simd/kernels.h"

PYBIND11_MODULE(_core, module) {
  using namespace fastrec::bindings;
  module.doc() = "fastrec's C++ core. Private: it may change in any release.";
  module.attr("KERNELS") = fastrec::ActiveKernels().name;
  module.attr("MOST_MAPPINGS") = fastrec::Mapping::kMost;
  module.attr("UNBOUNDED") = fastrec::kUnbounded;
  module.attr("LARGEST_RECORD") = fastrec::kLargestRecord;
  module.attr("HAS_ZLIB") = fastrec::kReadsZlib;
  module.attr("MOST_ROW_IDS") = fastrec::kMostRowIds;
  BindFaults(module);
  BindIds(module);
  BindSchema(module);
  BindImages(module);
  BindSources(module);
  BindLoaders(module);
  BindPlans(module);
  BindWindows(module);
  BindPipeline(module);
  BindRecords(module);
  BindWriting(module);
  BindTensorFlow(module);
}
