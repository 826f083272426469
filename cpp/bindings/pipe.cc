// The pipe writer's side of a pipe.
#include "io/pipe.h"

#include "bindings/python.h"

namespace fastrec::bindings {

void BindPipe(py::module_& module) {
  py::enum_<Pipe::Ending>(module, "Ending")
      .value("CLEAN", Pipe::Ending::kClean)
      .value("BROKEN", Pipe::Ending::kBroken)
      .value("ERROR", Pipe::Ending::kError);

  py::class_<Pipe, std::shared_ptr<Pipe>>(module, "Pipe")
      .def(py::init([](SharedPool pool, uint64_t file, uint64_t first_offset, uint64_t ahead,
                       bool inflated) {
             return MakeForkSafe<Pipe>(std::move(pool), file, first_offset, ahead, inflated);
           }),
           "pool"_a, "file"_a, "first_offset"_a, "read_ahead"_a, "inflated"_a = false)
      .def("await_demand",
           [](Pipe& pipe) {
             bool wanted = false;
             WithoutGil([&] { wanted = pipe.AwaitDemand(); });
             return wanted;
           })
      .def("push",
           [](Pipe& pipe, py::handle data) {
             const View view(data);
             bool wanted = false;
             WithoutGil([&] { wanted = pipe.Push(view.bytes()); });
             return wanted;
           })
      .def("wants_trust", &Pipe::wants_trust)
      .def(
          "set_trust",
          [](Pipe& pipe, uint64_t checked, uint64_t plausible) {
            pipe.SetTrust({checked, plausible});
          },
          "checked_until"_a, "plausible_until"_a)
      .def("end", &Pipe::End);
}

}  // namespace fastrec::bindings
