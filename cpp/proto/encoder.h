// Writes framed Examples and SequenceExamples from columns of values.
#pragma once

#include <span>
#include <string>

#include "proto/example.h"

namespace fastrec {

struct EncoderColumn {
  std::string key;
  Kind kind = Kind::kNone;

  // All values end to end, in the list of the column's kind.
  std::span<const int64_t> integers;
  std::span<const float> floats;
  std::vector<Bytes> strings;

  // Feature i holds the values from cell_splits[i] to cell_splits[i + 1]. In a feature list, row i
  // holds the Features from timestep_splits[i] to timestep_splits[i + 1]; otherwise there are none.
  std::span<const int64_t> cell_splits;
  std::span<const int64_t> timestep_splits;

  // Unless all records have the feature: for each, its row in the splits, or -1 if it has none.
  std::span<const int64_t> rows;
};

// Throws std::invalid_argument if the splits do not fit the values or `rows`.
void EncodeRecords(std::span<const EncoderColumn> columns, size_t rows, Pool& pool,
                   GrowingBuffer& out);

}  // namespace fastrec
