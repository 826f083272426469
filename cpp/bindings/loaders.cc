// The side of the Python threads that load rounds, and that fetch remote records.
#include "bindings/python.h"
#include "io/pipe.h"
#include "plan/round_buffer.h"

namespace fastrec::bindings {
namespace {

// One round, while a loader is at work on it. A fault ends it, and is kept for whoever reads it.
struct Loading {
  template <class Work>
  void Try(Work work) {
    WithoutGil([&] {
      try {
        work(slot->round);
      } catch (...) {
        error = std::current_exception();
      }
    });
  }

  std::shared_ptr<RoundBuffer> buffer;
  std::shared_ptr<RoundBuffer::Slot> slot;
  std::exception_ptr error{};
};

// Each file has a row of `table`: its records, bytes, first round, and records in a round.
std::shared_ptr<RoundBuffer> MakeBuffer(const std::vector<FileInfo>& infos,
                                        const std::vector<std::shared_ptr<Index>>& indexes,
                                        const Vector<uint64_t>& table,
                                        const Vector<uint64_t>& order,
                                        const std::vector<uint64_t>& lanes, uint64_t kept,
                                        Checks checks, SharedPool pool) {
  if (SpanOf(table).size() != 4 * infos.size()) throw py::value_error("each file needs a row");
  std::vector<RoundBuffer::File> files;
  for (size_t at = 0; at < infos.size(); ++at) {
    const uint64_t* const row = table.data() + 4 * at;
    files.push_back({infos[at], indexes.at(at), row[0], row[1], row[2], row[3]});
  }
  const std::vector rounds(order.data(), order.data() + order.size());
  return MakeForkSafe<RoundBuffer>(std::move(files), rounds, lanes, kept, checks, pool);
}

void BindRounds(py::module_& module) {
  py::class_<Loading>(module, "Loading")
      .def_property_readonly("lane", [](const Loading& self) { return self.slot->lane; })
      .def_property_readonly("extent",
                             [](const Loading& self) {
                               const Round::Extent& extent = self.slot->round.extent();
                               return std::tuple(extent.file, extent.first, extent.end);
                             })
      .def_property_readonly("is_sound", [](const Loading& self) { return !self.error; })
      .def_property_readonly(
          "wants_more",
          [](const Loading& self) { return !self.error && self.slot->round.wants_more(); })
      .def("begin",
           [](Loading& self, std::shared_ptr<Index> index, uint64_t record, uint64_t offset) {
             self.Try(
                 [&](Round& round) { round.Begin(index, record, offset, self.buffer->pool()); });
           })
      .def("feed",
           [](Loading& self, py::handle chunk) {
             const View view(chunk);
             size_t used = 0;
             self.Try([&](Round& round) { used = round.Feed(view.bytes(), self.buffer->pool()); });
             return used;
           })
      .def("end",
           [](Loading& self, bool broken) { self.Try([&](Round& round) { round.End(broken); }); })
      .def("finish", [](Loading& self, bool has_failed) {
        if (has_failed)
          self.error = std::make_exception_ptr(PipeError{self.slot->round.extent().file});
        WithoutGil([&] { self.buffer->Finish(*std::exchange(self.slot, nullptr), self.error); });
      });
  py::class_<RoundBuffer, std::shared_ptr<RoundBuffer>>(module, "RoundBuffer")
      .def(py::init(&MakeBuffer), "infos"_a, "indexes"_a, "table"_a, "order"_a, "lanes"_a, "kept"_a,
           "checks"_a, "pool"_a)
      .def("next",
           [](std::shared_ptr<RoundBuffer> buffer) {
             std::shared_ptr<RoundBuffer::Slot> slot;
             WithoutGil([&] { slot = buffer->NextToLoad(); });
             return slot ? std::optional(Loading{buffer, slot}) : std::nullopt;
           })
      .def("close", &RoundBuffer::Close);
}

}  // namespace

void BindLoaders(py::module_& module) {
  BindRounds(module);
  using Request = RemoteReads::Request;
  py::class_<Request, std::shared_ptr<Request>>(module, "Request")
      .def_property_readonly("extent", [](const Request& self) {
        return std::tuple(self.extent.file, self.extent.offset, self.extent.size);
      });
  py::class_<RemoteReads, std::shared_ptr<RemoteReads>>(module, "RemoteReads")
      .def(py::init([] { return MakeForkSafe<RemoteReads>(); }))
      .def("next",
           [](RemoteReads& reads) {
             std::shared_ptr<Request> request;
             WithoutGil([&] { request = reads.Next(); });
             return request;
           })
      .def("finish", [](RemoteReads& reads, Request& request,
                        py::handle data) { reads.Finish(request, View(data).bytes()); })
      .def("close", &RemoteReads::Close)
      .def("info", [](std::shared_ptr<RemoteReads> reads, uint64_t number, uint64_t size) {
        FileInfo info{number, "", size};
        info.remote = std::move(reads);
        return info;
      });
}

}  // namespace fastrec::bindings
