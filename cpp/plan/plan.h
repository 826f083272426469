// Some steps of one rank, spelt out: which records each has, and where their items go.
//
// This is how selections, packs, buckets and mixes reach the pipeline. An *entry* is one record
// that is read for one step, and its index is its ordinal.
#pragma once

#include <algorithm>

#include "base/random.h"
#include "batch/schema.h"
#include "plan/layout.h"
#include "plan/range_reader.h"
#include "plan/round_buffer.h"

namespace fastrec {

// Immutable, but for what its range readers and buffers hold.
struct Plan {
  // How some of the records are decoded. All decodings of a plan make the same arrays.
  struct Decoding {
    std::shared_ptr<const Schema> schema;
    SkipPolicy skip_policy;
  };

  // One epoch of one source.
  struct Origin {
    uint32_t source = 0, decoding = 0;
    uint64_t crops_key = 0;
    // At most one of these gives its records. With neither they are fetched by number.
    std::shared_ptr<RangeReader> range;
    std::shared_ptr<RoundBuffer> buffer{};
    uint64_t first_record = 0;  // Its files' first, among those of all sources.
  };

  // The rows that an origin gives to a plan.
  struct Part {
    Origin origin;
    const Layout& layout;
    std::span<const uint64_t> rows;
    // The record that each number of the selection stands for, if there is one: either is empty.
    std::span<const uint32_t> record_numbers{};
    std::span<const uint64_t> wide_record_numbers{};
  };

  struct Placed {
    uint32_t entry;  // Counted from the first of its step.
    uint32_t from, count;
  };

  // A source's parts stand together, and are used up in order. `sources` has that of each row, or
  // is empty if there is just one. `step_rows` has the first row of each step, and then the end.
  // `row_length` is 0 unless the layouts pack.
  Plan(std::vector<Decoding> decodings, std::span<const Part> parts,
       std::span<const uint32_t> sources, std::vector<uint64_t> step_rows, uint32_t row_length);

  const Schema& schema() const { return *decodings->front().schema; }
  const Origin& OriginOf(uint64_t entry) const {
    return origins[entry_origins.empty() ? 0 : entry_origins[entry]];
  }

  // The range reader of the epoch of the entry's source before its own, if the plan has both.
  RangeReader* RangeBefore(uint64_t entry) const {
    const Origin* own = &OriginOf(entry);
    return own != origins.data() && own[-1].source == own->source ? own[-1].range.get() : nullptr;
  }

  // Has the loaders of its buffers start on the first rounds.
  void Prime() const;

  // Makes Encoding::kNumber give `known_as[number]` for the records of a source.
  void Renumber(uint32_t source, std::span<const uint64_t> known_as);
  uint64_t ShownNumber(uint64_t entry) const {
    return shown_numbers.empty() ? numbers[entry] : shown_numbers[entry];
  }

  // What an entry's random crops depend on, besides its record. Each window has its own.
  uint64_t DrawsKey(uint64_t entry) const {
    return OriginOf(entry).crops_key ^ (places.empty() ? 0 : Random(places[entry].row).Next());
  }

  // The rows of the step that has this entry.
  uint64_t RowsWith(uint64_t entry) const {
    const auto next = std::ranges::upper_bound(step_entries, entry) - step_entries.begin();
    return step_rows.begin()[next] - step_rows.begin()[next - 1];
  }

  const std::shared_ptr<const std::vector<Decoding>> decodings;  // Batches keep them alive.
  const uint32_t row_length;
  std::vector<Origin> origins;
  bool has_ranges = false, has_buffers = false;

  const std::vector<uint64_t> step_rows;
  std::vector<uint64_t> step_entries;  // The first of each step, and then the end.

  // For each entry:
  std::vector<uint64_t> numbers;        // in its selection, if anything needs that,
  std::vector<uint64_t> shown_numbers;  // that as the user knows it, if it differs,
  std::vector<uint64_t> records;        // and among the records of all files.
  std::vector<uint32_t> entry_origins;  // Empty if there is one origin.
  std::vector<uint64_t> floors;         // If there are ranges; see RangeReader::Fetch.
  std::vector<Place> places;            // If the rows are windows.
  std::vector<uint32_t> lengths;        // If packed.
  std::vector<bool> continued;          // If packed: whether another step has its beginning.

  // If packed: each row's first segment, and then the end.
  std::vector<uint64_t> row_segments;
  std::vector<Placed> segments;

 private:
  class Builder;
};

}  // namespace fastrec
