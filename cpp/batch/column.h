// What to read into one output, and in which form.
//
// The values of one Feature make a *cell*. A record has one cell for a column, or, in a feature
// list, one for each *timestep*.
#pragma once

#include <optional>
#include <string>

#include "ids/ids.h"
#include "image/window.h"
#include "proto/example.h"
#include "proto/mismatch.h"
#include "proto/types.h"

namespace fastrec {

// Pickles store these values: add new ones at the end.
enum class Encoding {
  kList,            // The Feature's values are the cell's.
  kRaw,             // Its one bytes value is the cell's memory.
  kTensor,          // Its one bytes value is a TensorProto.
  kLength,          // No Feature: the length of another column.
  kPayload,         // No Feature: the record itself.
  kOffset,          // No Feature: where the record starts.
  kChecksum,        // No Feature: the CRC-32C of the record.
  kImage,           // Its one bytes value is an image file.
  kGeometry,        // No Feature: what was done to another column's image.
  kNumber,          // No Feature: the record's number.
  kSource,          // No Feature: which of a mix's sources has it.
  kPresent,         // Whether the Feature, or the feature list, has a value.
  kHasList,         // Whether the Feature is there and holds a list, if only an empty one.
  kHasFeatureList,  // Whether the feature list is there, if only with no timesteps.
  kValueMap,        // No Feature: where the record's values lie; see proto/value_map.h.
  kPartition,       // No Feature: a value that all records of a file share.
};

// Cuts the items of one cell, or the timesteps of one record, into rows.
struct RowPartition {
  // All but the last are TensorFlow's. kEvenRows makes `size` rows of one length.
  enum class Kind {
    kRowLengths,
    kRowSplits,
    kRowStarts,
    kRowLimits,
    kValueRowIds,
    kUniformRowLength,
    kEvenRows
  };

  Kind kind;
  std::string key;   // The integers that say where,
  int64_t size = 0;  // or else this, which is above 0.

  bool has_key() const { return kind < Kind::kUniformRowLength; }
};

inline constexpr int64_t kMostRowIds = 1 << 24;  // Rows that kValueRowIds may make in one cell.

// Where a cell's values stand in a larger array.
struct SparseIndex {
  std::vector<std::string> keys;  // One for each axis,
  Shape size;                     // with its size.
  bool already_sorted = false;
};

// What becomes of a length that varies.
struct Varying {
  bool padded = false;  // Or else ragged.
  std::optional<uint64_t> max_length;
  bool truncate = false;
  bool exact = false;                      // Any other length than `max_length` is a mismatch.
  std::vector<RowPartition> partitions{};  // Outermost first. Only if ragged, with no `max_length`.

  // Throws a Mismatch if the length is over the limit and may not be truncated.
  uint64_t KeptLength(uint64_t length) const {
    if (exact && length != *max_length) {
      throw Mismatch(MismatchCause::kWrongSteps, static_cast<int64_t>(length));
    }
    if (!max_length || length <= *max_length) return length;
    if (!truncate) throw Mismatch(MismatchCause::kTooLong, static_cast<int64_t>(length));
    return *max_length;
  }
};

struct NamedDimension {
  size_t axis;
  std::string key;  // The feature that holds its size,
  // which unless it is its only value is the one at `index + stride * timestep`.
  std::optional<uint64_t> index{};
  uint64_t stride = 0;
};

struct Column {
  Encoding encoding = Encoding::kList;
  Type type = Type::kInt64;
  bool big_endian = false;
  bool compressed = false;   // The bytes value is a zlib stream.
  bool reinterpret = false;  // An Int64List's bits are taken as they are.
  std::optional<Ids> ids;    // The list's values become these.
  std::string key;
  std::vector<std::string> stacked;  // In place of `key`: one for each place on the last axis.

  Shape shape;        // Of a cell, with -1 for each dimension that varies.
  bool free = false;  // The first dimension follows from the number of values.
  std::vector<NamedDimension> named;
  Varying cell;
  ImageOptions image;
  std::vector<size_t> mask_of;  // The image columns, one of whose windows this one must show.
  std::optional<SparseIndex> sparse;

  bool sequence = false;    // Reads the feature list,
  bool repeated = false;    // or takes each value of the feature's BytesList for a timestep.
  bool or_feature = false;  // With no feature list, cuts the feature of that key into timesteps.
  bool required = false;    // An absent feature list is a mismatch.
  Varying timesteps;
  // For an excerpt's feature list, which always has as many timesteps: the axes that they make.
  Shape window;

  // A missing cell's (or member's) value, and the padding. For numbers the default is one string
  // with the cell's memory; for Type::kBytes it has a string for each element.
  std::vector<std::string> default_value;
  std::string pad;

  // In a pack: the item that follows each record's, if any. And the length of the column's rows, if
  // records stay whole; the columns of a record may then differ in length.
  std::string eos;
  uint32_t whole_row = 0;

  // For kPartition: the value of each file from `first_file` on, as `pad` would have it.
  std::vector<std::optional<std::string>> by_file;
  uint64_t first_file = 0;

  size_t length_of = 0;  // For kLength and kGeometry, the column.

  bool tells_presence() const {
    return encoding >= Encoding::kPresent && encoding <= Encoding::kHasFeatureList;
  }
  bool reads_feature() const {
    return encoding <= Encoding::kTensor || encoding == Encoding::kImage || tells_presence();
  }
  bool reads_feature_list() const { return sequence && !repeated; }
  bool records_set_shape() const {
    return !named.empty() || (encoding == Encoding::kImage && (!image.size || image.channels == 0));
  }
  bool cells_vary() const { return free || records_set_shape(); }
  bool cells_ragged() const { return free && !cell.padded; }
  bool timesteps_ragged() const { return sequence && !timesteps.padded; }

  // The arrays of int64 that follow its values in a batch; see Batch::arrays.
  size_t structure_arrays() const {
    if (sparse) return 2;
    return size_t{timesteps_ragged()} + timesteps.partitions.size() + size_t{cells_ragged()} +
           cell.partitions.size();
  }

  // Whether each row has a size that is known ahead, and can be written straight into the output.
  bool dense() const {
    return encoding != Encoding::kLength && (!sequence || !window.empty()) && !cells_vary();
  }

  // The kind of list that the column reads.
  Kind kind() const {
    using enum Type;
    if (ids) return ids->kind;
    if (encoding != Encoding::kList || type == kBytes) return Kind::kBytes;
    const bool real = type == kFloat32 || type == kFloat64 || type == kFloat16 || type == kBfloat16;
    return real ? Kind::kFloat : Kind::kInt64;
  }
};

}  // namespace fastrec
