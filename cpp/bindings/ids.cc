// Vocabularies, and the ids of strings.
#include "ids/ids.h"

#include "bindings/python.h"

namespace fastrec::bindings {
namespace {

// Python holds them only until it knows whether the process has this vocabulary already.
struct Entries {
  std::string data;
};

py::buffer_info BufferOf(Bytes bytes) { return {bytes.data, static_cast<py::ssize_t>(bytes.size)}; }

// The core's BadEntry becomes one with the arguments (cause, text, number, earlier).
template <class Work>
void WithBadEntries(py::handle error, Work work) {
  try {
    WithoutGil(work);
  } catch (const BadEntry& bad) {
    py::set_error(error, py::make_tuple(bad.cause, py::bytes(bad.text), bad.number, bad.earlier));
    throw py::error_already_set();
  }
}

}  // namespace

void BindIds(py::module_& module) {
  const py::handle bad_entry = py::exception<BadEntry>(module, "BadEntry").release();
  py::enum_<BadEntry::Cause>(module, "EntryCause")
      .value("REPEATED", BadEntry::Cause::kRepeated)
      .value("NO_INTEGER", BadEntry::Cause::kNoInteger)
      .value("CARRIAGE_RETURN", BadEntry::Cause::kCarriageReturn);
  module.attr("MOST_VOCABULARY_BYTES") = Vocabulary::kMostBytes;

  py::class_<Entries>(module, "Entries", py::buffer_protocol())
      .def(py::init([](std::string stored) { return Entries{std::move(stored)}; }))
      .def_static("of_strings",
                  [](const py::iterable& strings) {
                    Entries entries;
                    for (py::handle string : strings) AppendEntry(BytesOf(string), entries.data);
                    return entries;
                  })
      .def_static("of_integers",
                  [](const Vector<int64_t>& values) {
                    Entries entries;
                    for (const int64_t value : SpanOf(values))
                      AppendEntry(Decimal().Of(value), entries.data);
                    return entries;
                  })
      .def_static("of_lines",
                  [=](const py::bytes& text, bool integers) {
                    Entries entries;
                    WithBadEntries(bad_entry, [&, lines = BytesOf(text)] {
                      entries.data = EntriesOfLines(lines, integers);
                    });
                    return entries;
                  })
      .def_buffer([](const Entries& self) { return BufferOf(Bytes::Of(self.data)); });

  py::class_<Vocabulary, std::shared_ptr<Vocabulary>>(module, "Vocabulary", py::buffer_protocol())
      .def(py::init([=](Entries& given) {
        std::string entries = std::move(given.data);
        std::shared_ptr<Vocabulary> made;
        WithBadEntries(bad_entry, [&] { made = std::make_shared<Vocabulary>(std::move(entries)); });
        return made;
      }))
      .def("__len__", &Vocabulary::size)
      .def_buffer([](const Vocabulary& self) { return BufferOf(self.entries()); });

  py::class_<Ids>(module, "Ids")
      .def(py::init([](bool integers, std::shared_ptr<Vocabulary> vocabulary, uint64_t buckets,
                       std::optional<int64_t> fallback) {
        return Ids{integers ? Kind::kInt64 : Kind::kBytes, std::move(vocabulary), buckets,
                   fallback};
      }))
      .def("of", [](const Ids& self, const py::bytes& value) -> std::optional<int64_t> {
        const Bytes string = BytesOf(value);
        int64_t id = 0;
        try {
          self.Of({&string, 1}, &id);
        } catch (const Mismatch&) {
          return std::nullopt;
        }
        return id;
      });
}

}  // namespace fastrec::bindings
