// Layouts, mixes and plans. Arrays of numbers are borrowed, and the work is done without the GIL.
#include "bindings/python.h"
#include "plan/buckets.h"
#include "plan/laned_layout.h"
#include "plan/mixing.h"
#include "plan/packing.h"
#include "plan/planned_source.h"

namespace fastrec::bindings {
namespace {

template <class T>
Vector<T> ArrayOf(const std::vector<T>& values) {
  return Vector<T>(std::ssize(values), values.data());
}

std::vector<uint64_t> VectorOf(const Vector<uint64_t>& array) {
  return {array.data(), array.data() + array.size()};
}

// The rows of an array, each as a struct of as many numbers.
template <class Row>
std::vector<Row> RowsOf(const Vector<uint64_t>& array) {
  std::vector<Row> rows(static_cast<size_t>(array.nbytes()) / sizeof(Row));
  std::copy_n(reinterpret_cast<const char*>(array.data()), rows.size() * sizeof(Row),
              reinterpret_cast<char*>(rows.data()));
  return rows;
}

template <class T, class... Arguments>
std::shared_ptr<T> MakeWithoutGil(Arguments&&... arguments) {
  std::shared_ptr<T> made;
  WithoutGil([&] { made = std::make_shared<T>(std::forward<Arguments>(arguments)...); });
  return made;
}

// The lengths are borrowed.
void BindPackings(py::module_& module) {
  module.attr("LONGEST_ROW") = Packing::kLongestRow;
  py::class_<SplitPacking, Layout, std::shared_ptr<SplitPacking>>(module, "SplitPacking")
      .def(py::init([](std::shared_ptr<EpochOrder> order, const Vector<uint32_t>& lengths,
                       uint32_t row_length) {
             return MakeWithoutGil<SplitPacking>(order, SpanOf(lengths), row_length);
           }),
           "order"_a, "lengths"_a.noconvert(), "row_length"_a, py::keep_alive<1, 3>());
  using Output = std::pair<Vector<uint32_t>, uint32_t>;
  py::class_<WholePacking, Layout, std::shared_ptr<WholePacking>>(module, "WholePacking")
      .def(py::init([](std::shared_ptr<EpochOrder> order, const Vector<uint32_t>& lengths,
                       uint32_t row_length, const std::vector<Output>& given) {
             std::vector<Lengths> outputs;
             for (const auto& [of_records, of_row] : given)
               outputs.push_back({SpanOf(of_records), of_row});
             return MakeWithoutGil<WholePacking>(order, SpanOf(lengths), row_length, outputs);
           }),
           "order"_a, "lengths"_a.noconvert(), "row_length"_a, "outputs"_a.noconvert(),
           py::keep_alive<1, 3>(), py::keep_alive<1, 5>());
}

void BindLayouts(py::module_& module) {
  py::class_<EpochOrder, std::shared_ptr<EpochOrder>>(module, "EpochOrder")
      .def(py::init([](const Vector<uint64_t>& extents, const Vector<uint64_t>& rounds,
                       std::optional<uint64_t> key, bool in_lanes) {
             return std::make_shared<EpochOrder>(RowsOf<Range>(extents), VectorOf(rounds), key,
                                                 in_lanes);
           }),
           "extents"_a, "rounds"_a, "key"_a, "in_lanes"_a = false);
  py::class_<Layout, std::shared_ptr<Layout>>(module, "Layout")
      .def(py::init<std::shared_ptr<EpochOrder>>(), "order"_a)
      .def_property_readonly("size", &Layout::size)
      .def("reach",
           [](const Layout& layout, uint64_t row) {
             const Range reach = layout.Reach(row);
             return std::pair(reach.begin, reach.end);
           })
      .def("numbers", [](const Layout& layout, const Vector<uint64_t>& rows) {
        RowRecords taken;
        WithoutGil([&] { taken = layout.Take(SpanOf(rows)); });
        return ArrayOf(taken.numbers);
      });
  BindPackings(module);
  py::class_<LanedLayout, Layout, std::shared_ptr<LanedLayout>>(module, "LanedLayout")
      .def(py::init([](std::shared_ptr<Layout> layout, const Vector<uint64_t>& positions) {
             return std::make_shared<LanedLayout>(layout, SpanOf(positions));
           }),
           "layout"_a, "positions"_a, py::keep_alive<1, 2>())
      .def("starts", [](const LanedLayout& layout) { return ArrayOf(layout.starts()); });
  py::class_<Buckets, Layout, std::shared_ptr<Buckets>>(module, "Buckets")
      .def(py::init([](std::shared_ptr<EpochOrder> order, const Vector<uint32_t>& lengths,
                       uint64_t batch_size, uint64_t max_tokens, bool drop_remainder) {
             return MakeWithoutGil<Buckets>(order, SpanOf(lengths),
                                            BucketOptions{batch_size, max_tokens, drop_remainder});
           }),
           "order"_a, "lengths"_a, "batch_size"_a, "max_tokens"_a, "drop_remainder"_a)
      .def("cuts", [](const Buckets& buckets) { return ArrayOf(buckets.cuts()); });
}

void BindMixing(py::module_& module) {
  py::class_<Mixing>(module, "Mixing")
      .def(py::init([](const std::vector<uint64_t>& weights) { return Mixing(weights); }))
      .def("rows_from", py::vectorize(&Mixing::RowsFrom), "source"_a, "rows"_a)
      .def(
          "rows_of_lanes",
          [](const Mixing& mixing, const Vector<uint64_t>& shares) {
            const auto listed = RowsOf<Mixing::Share>(shares);
            std::vector<uint64_t> rows;
            WithoutGil([&] { rows = mixing.RowsOfLanes(listed); });
            return ArrayOf(rows);
          },
          "shares"_a)
      .def(
          "rows_of",
          [](const Mixing& mixing, uint32_t source, const Vector<uint64_t>& own_rows) {
            std::vector<uint64_t> rows = VectorOf(own_rows);
            WithoutGil([&] {
              for (uint64_t& row : rows) row = mixing.RowOf(source, row);
            });
            return ArrayOf(rows);
          },
          "source"_a, "own_rows"_a)
      .def(
          "deal",
          [](const Mixing& mixing, const Vector<uint64_t>& batches, uint64_t batch_size) {
            Mixing::Dealt dealt;
            WithoutGil([&] { dealt = mixing.Deal(SpanOf(batches), batch_size); });
            py::list own_rows;
            for (const auto& each : dealt.own_rows) own_rows.append(ArrayOf(each));
            return py::make_tuple(ArrayOf(dealt.sources), own_rows);
          },
          "batches"_a, "batch_size"_a);
}

using PythonDecoding = std::pair<std::shared_ptr<Outputs>, SkipPolicy>;

// An origin, a layout, its rows, and the record numbers of its selection or None.
using PythonPart = std::tuple<Plan::Origin, std::shared_ptr<Layout>, Vector<uint64_t>, py::object>;

std::shared_ptr<Plan> MakePlan(const std::vector<PythonDecoding>& python_decodings,
                               const std::vector<PythonPart>& python_parts,
                               const Vector<uint32_t>& sources, const Vector<uint64_t>& step_rows,
                               uint32_t row_length) {
  std::vector<Plan::Decoding> decodings;
  for (const auto& [outputs, skips] : python_decodings)
    decodings.push_back({outputs->schema, skips});
  std::vector<Plan::Part> parts;
  for (const auto& [origin, layout, rows, record_numbers] : python_parts) {
    Plan::Part& part = parts.emplace_back(Plan::Part{origin, *layout, SpanOf(rows)});
    if (Vector<uint32_t>::check_(record_numbers)) {
      part.record_numbers = SpanOf(record_numbers.cast<Vector<uint32_t>>());
    } else if (Vector<uint64_t>::check_(record_numbers)) {
      part.wide_record_numbers = SpanOf(record_numbers.cast<Vector<uint64_t>>());
    } else if (!record_numbers.is_none()) {
      throw py::type_error(
          "a selection's record numbers are a contiguous array of uint32 or uint64");
    }
  }
  return MakeWithoutGil<Plan>(std::move(decodings), parts, SpanOf(sources), VectorOf(step_rows),
                              row_length);
}

}  // namespace

void BindPlans(py::module_& module) {
  BindLayouts(module);
  BindMixing(module);
  py::class_<RangeReader, std::shared_ptr<RangeReader>>(module, "RangeReader")
      .def(py::init([](std::vector<std::shared_ptr<Source>> sources,
                       const Vector<uint64_t>& extents, uint64_t budget_bytes) {
             return MakeForkSafe<RangeReader>(sources, RowsOf<RangeReader::Extent>(extents),
                                              budget_bytes);
           }),
           "sources"_a, "extents"_a, "budget_bytes"_a)
      .def("cancel", &RangeReader::Cancel);
  py::class_<Plan::Origin>(module, "Origin")
      .def(py::init<uint32_t, uint32_t, uint64_t, std::shared_ptr<RangeReader>,
                    std::shared_ptr<RoundBuffer>, uint64_t>(),
           "source"_a, "decoding"_a, "crops_key"_a, "range"_a, "buffer"_a, "first_record"_a);
  py::class_<Plan, std::shared_ptr<Plan>>(module, "Plan")
      .def(py::init(&MakePlan), "decodings"_a, "parts"_a, "sources"_a, "step_rows"_a,
           "row_length"_a)
      .def("renumber",
           [](Plan& plan, uint32_t source, const Vector<uint64_t>& known_as) {
             plan.Renumber(source, SpanOf(known_as));
           })
      .def("prime", &Plan::Prime)
      .def("schedule", [](std::shared_ptr<Plan> plan) { return ScheduleOf(plan); })
      .def(
          "source",
          [](std::shared_ptr<Plan> plan, std::shared_ptr<FileTable> files, SharedPool pool)
              -> std::shared_ptr<Source> { return MakeForkSafe<PlannedSource>(files, plan, pool); },
          "files"_a, "pool"_a);
}

}  // namespace fastrec::bindings
