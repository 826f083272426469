// Everything that yields batches. Each comes as (outputs, events or None).
#include "bindings/python.h"
#include "pipeline/one_batch.h"

namespace fastrec::bindings {
namespace {

py::tuple Wrap(const Outputs& outputs, Delivery& delivery) {
  return py::make_tuple(outputs.Wrap(delivery.batch), Events::Of(delivery));
}

PythonPipeline Start(std::shared_ptr<Source> source, std::shared_ptr<Outputs> outputs,
                     std::shared_ptr<Pool> pool, BatchSchedule schedule, SkipPolicy skip_policy,
                     unsigned workers, bool caller_helps, uint64_t prefetch_bytes,
                     std::shared_ptr<ChangeLog> changes, const Labels& labels, bool starts_early) {
  const PipelineOptions options{schedule,       skip_policy,        workers, caller_helps,
                                prefetch_bytes, std::move(changes), labels,  starts_early};
  // The outputs of a pack are not the columns that it decodes.
  const auto schema = labels.plan ? labels.plan->decodings->front().schema : outputs->schema;
  return {{new Pipeline(std::move(source), schema, options, std::move(pool)),
           [](Pipeline* pipeline) {
             if (pipeline->forked()) return;
             // A worker may be waiting for the GIL, with an image of a rare format.
             if (PyGILState_Check()) WithoutGil([&] { pipeline->Stop(); });
             delete pipeline;
           }},
          outputs};
}

Pipeline& Usable(const PythonPipeline& self) {
  if (self.pipeline->forked()) {
    throw std::runtime_error(
        "this pass was started before the process forked, and its threads stayed with the parent. "
        "Start a new pass in the child with iter(reader).");
  }
  return *self.pipeline;
}

// The next (outputs, events), or None at the end of the epoch.
py::object Next(const PythonPipeline& self) {
  Pipeline& pipeline = Usable(self);
  Delivery delivery;
  // First without waiting: if a batch is ready, the GIL need not be released.
  auto outcome = pipeline.Next(delivery, {});
  while (outcome == Pipeline::Outcome::kTimeout) {
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    WithoutGil([&] { outcome = pipeline.Next(delivery, kPollInterval); });
  }
  if (outcome == Pipeline::Outcome::kStopped) throw py::value_error("this pass has been closed");
  if (outcome == Pipeline::Outcome::kEnd) return py::none();
  return Wrap(*self.outputs, delivery);
}

py::tuple GatherBatch(FileTable& files, const Vector<uint64_t>& numbers, Checks checks,
                      const Outputs& outputs, SkipPolicy skip_policy, const Labels& labels) {
  const std::vector<uint64_t> fixed(numbers.data(), numbers.data() + numbers.size());
  Delivery delivery;
  WithoutGil(
      [&] { delivery.batch = Gather(files, fixed, checks, outputs.schema, skip_policy, labels); });
  return Wrap(outputs, delivery);
}

// A tuple of bytes, which no other thread can change while the GIL is released.
py::tuple DecodeBatch(const py::tuple& records, const Outputs& outputs, SkipPolicy skip_policy,
                      const std::vector<Location>& locations, const Labels& labels) {
  std::vector<Bytes> payloads;
  for (py::handle record : records) payloads.push_back(BytesOf(record));
  Delivery delivery;
  WithoutGil([&] {
    delivery.batch = DecodePayloads(payloads, locations, outputs.schema, skip_policy, labels);
  });
  return Wrap(outputs, delivery);
}

}  // namespace

void BindPipeline(py::module_& module) {
  py::class_<SkipPolicy>(module, "SkipPolicy")
      .def(py::init<bool, bool>(), "damage"_a, "mismatch"_a);
  py::class_<Labels>(module, "Labels")
      .def(py::init([](uint64_t crops_key, std::vector<uint64_t> files,
                       std::vector<uint64_t> firsts, std::shared_ptr<Plan> plan) {
             return Labels{{crops_key, std::move(files)}, std::move(firsts), std::move(plan)};
           }),
           "crops_key"_a = 0, "files"_a = py::tuple(), "firsts"_a = py::tuple(),
           "plan"_a = nullptr);
  py::class_<Progress>(module, "Progress")
      .def(py::init<>())
      .def_readonly("steps", &Progress::steps)
      .def_readonly("records", &Progress::records)
      .def_readonly("bytes", &Progress::bytes)
      .def_readonly("skipped_records", &Progress::skipped_records)
      .def_readonly("skipped_bytes", &Progress::skipped_bytes)
      .def_readonly("wait_seconds", &Progress::wait_seconds);

  py::class_<PythonPipeline>(module, "Pipeline")
      .def(py::init(&Start), "source"_a, "outputs"_a, "pool"_a, "schedule"_a, "skips"_a,
           "workers"_a, "caller_helps"_a, "prefetch_bytes"_a, "changes"_a = nullptr,
           "labels"_a = Labels{}, "starts_early"_a = false)
      .def("next", Next)
      .def("read_ahead",
           [](const PythonPipeline& self) {
             if (!self.pipeline->forked()) self.pipeline->ReadAhead();
           })
      .def("progress", [](const PythonPipeline& self) { return self.pipeline->progress(); })
      .def("skipped_in_remainder",
           [](const PythonPipeline& self) { return Events{Usable(self).TakeSkippedInRemainder()}; })
      .def("stop", [](const PythonPipeline& self) {
        if (!self.pipeline->forked()) WithoutGil([&] { self.pipeline->Stop(); });
      });

  module.def("gather", GatherBatch, "files"_a, "numbers"_a, "checks"_a, "outputs"_a, "skips"_a,
             "labels"_a);
  module.def("decode", DecodeBatch, "records"_a, "outputs"_a, "skips"_a,
             "locations"_a = py::tuple(), "labels"_a = Labels{});
}

}  // namespace fastrec::bindings
