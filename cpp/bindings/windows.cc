// The layout of windows, their excerpts, and the indexes of values.
#include "plan/windows.h"

#include "bindings/python.h"
#include "window/window_source.h"

namespace fastrec::bindings {
namespace {

// `source` is a Cut of the Python layer.
Cut CutFrom(py::handle source) {
  auto get = [&]<class T>(const char* name, T& field) { field = source.attr(name).cast<T>(); };
  Cut cut{};
  get("content", cut.content);
  get("key", cut.key);
  get("ids", cut.ids);
  get("offsets", cut.offsets);
  get("wraps", cut.wraps);
  get("width", cut.width);
  get("of_bytes", cut.of_bytes);
  get("cell", cut.cell);
  get("longest", cut.longest);
  get("may_lack", cut.may_lack);
  if (cut.width == 0) throw py::value_error("a timestep needs a unit");
  return cut;
}

py::object Described(const ValueIndex& index, const std::vector<uint64_t>& ids) {
  std::optional<std::vector<int64_t>> table;
  WithoutGil([&] { table = index.Describe(ids); });
  if (!table) return py::none();
  return Vector<int64_t>({index.records(), uint64_t{1 + 2 * ids.size()}}, table->data());
}

}  // namespace

void BindWindows(py::module_& module) {
  module.def("list_id", [](bool is_feature_list, const std::string& key) {
    return ListId(is_feature_list ? kFeatureLists : kFeatures, key);
  });
  py::class_<ValueIndex, std::shared_ptr<ValueIndex>>(module, "ValueIndex")
      .def(py::init([](int descriptor, const Vector<uint64_t>& offsets) {
             const auto all = SpanOf(offsets);
             return std::make_shared<ValueIndex>(descriptor, std::vector(all.begin(), all.end()));
           }),
           "descriptor"_a, "offsets"_a)
      .def("describe", &Described, "ids"_a);
  py::class_<Windows, Layout, std::shared_ptr<Windows>>(module, "Windows")
      .def(py::init([](std::shared_ptr<EpochOrder> order, const Vector<uint32_t>& lengths,
                       const Vector<uint64_t>& starts, uint32_t before, uint32_t after,
                       uint32_t per_record) {
             return std::make_shared<Windows>(order, SpanOf(lengths), SpanOf(starts),
                                              WindowRule{before, after, per_record});
           }),
           "order"_a, "lengths"_a.noconvert(), "starts"_a.noconvert(), "before"_a, "after"_a,
           "per_record"_a, py::keep_alive<1, 3>(), py::keep_alive<1, 4>());
  py::enum_<Cut::Content>(module, "CutContent")
      .value("WHOLE", Cut::Content::kWhole)
      .value("TIMESTEPS", Cut::Content::kTimesteps)
      .value("PRESENCE", Cut::Content::kPresence)
      .value("LENGTH", Cut::Content::kLength)
      .value("TIMESTEP", Cut::Content::kTimestep)
      .value("INSIDE", Cut::Content::kInside);
  py::class_<Excerpting, std::shared_ptr<Excerpting>>(module, "Excerpting")
      .def(py::init([](const py::sequence& cuts,
                       const std::vector<std::shared_ptr<ValueIndex>>& indexes, uint64_t first) {
             Excerpting made{{}, {indexes.begin(), indexes.end()}, first};
             for (py::handle cut : cuts) made.cuts.push_back(CutFrom(cut));
             return made;
           }),
           "cuts"_a, "indexes"_a, "first_file"_a);
  module.def(
      "window_source",
      [](std::shared_ptr<FileTable> files, std::shared_ptr<Plan> plan,
         const std::vector<std::shared_ptr<Excerpting>>& sources,
         SharedPool pool) -> std::shared_ptr<Source> {
        using Sources = std::vector<std::shared_ptr<const Excerpting>>;
        return MakeForkSafe<WindowSource>(files, plan, Sources(sources.begin(), sources.end()),
                                          pool);
      },
      "files"_a, "plan"_a, "sources"_a, "pool"_a);
}

}  // namespace fastrec::bindings
