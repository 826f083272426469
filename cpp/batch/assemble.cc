#include "batch/assemble.h"

#include <algorithm>
#include <numeric>

namespace fastrec {
namespace {

using Sizes = std::span<const int64_t>;

// All the pieces' entries of one list, end to end.
std::vector<int64_t> Joined(std::span<const Piece> pieces, size_t column,
                            std::vector<int64_t> Piece::Cells::* list) {
  std::vector<int64_t> joined;
  for (const Piece& piece : pieces) {
    const auto& part = piece.columns[column].*list;
    joined.insert(joined.end(), part.begin(), part.end());
  }
  return joined;
}

std::vector<int64_t> EveryNth(Sizes sizes, size_t n) {
  std::vector<int64_t> chosen;
  for (size_t i = 0; i < sizes.size(); i += n) chosen.push_back(sizes[i]);
  return chosen;
}

Array ArrayOf(Sizes values, Pool& pool) {
  const Bytes bytes{reinterpret_cast<const uint8_t*>(values.data()), values.size_bytes()};
  return {Type::kInt64, {std::ssize(values)}, Buffer::CopyOf(pool, bytes)};
}

Array SplitsOf(Sizes lengths, Pool& pool) {
  std::vector<int64_t> splits(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), splits.begin() + 1);
  return ArrayOf(splits, pool);
}

// The lengths of the rows at each level, from the outermost in. Without partitions, those are the
// numbers of `items`. Otherwise `cuts` has them, as Piece::Cells describes.
std::vector<std::vector<int64_t>> Levels(const Varying& varying, Sizes items, Sizes cuts) {
  const size_t depth = varying.partitions.size();
  if (depth == 0) return {{items.begin(), items.end()}};
  std::vector<std::vector<int64_t>> levels(1 + depth);
  while (!cuts.empty()) {
    for (size_t level = depth; level > 0; --level) {
      const Sizes lengths = cuts.subspan(1, static_cast<size_t>(cuts[0]));
      levels[level].insert(levels[level].end(), lengths.begin(), lengths.end());
      if (level == 1) levels[0].push_back(std::ssize(lengths));
      cuts = cuts.subspan(1 + lengths.size());
    }
  }
  return levels;
}

// Puts each value's row before its indices.
Array SparseIndices(Sizes lengths, Sizes indices, size_t rank, Pool& pool) {
  const size_t count = indices.size() / rank;
  Buffer buffer(pool, sizeof(int64_t) * count * (1 + rank));
  auto* to = reinterpret_cast<int64_t*>(buffer.data());
  const int64_t* from = indices.data();
  for (size_t row = 0; row < lengths.size(); ++row) {
    for (int64_t left = lengths[row]; left > 0; --left, from += rank) {
      *to++ = static_cast<int64_t>(row);
      to = std::copy_n(from, rank, to);
    }
  }
  const Shape shape{static_cast<int64_t>(count), static_cast<int64_t>(1 + rank)};
  return {Type::kInt64, shape, std::move(buffer)};
}

Shape Prepend(int64_t size, Shape shape) {
  shape.insert(shape.begin(), size);
  return shape;
}

// The shape of a column's values in a batch, if its cells' sizes agree wherever they must.
std::vector<uint64_t> ValuesShape(const Column& column, size_t number,
                                  std::span<const Piece> pieces) {
  const size_t rank = column.shape.size();
  std::vector<uint64_t> shape;
  for (const int64_t size : column.shape)
    shape.push_back(size < 0 ? 0 : static_cast<uint64_t>(size));
  uint64_t rows = 0, cells = 0, lengths = 0, most_timesteps = 0;
  for (const Piece& piece : pieces) {
    const Piece::Cells& part = piece.columns[number];
    for (size_t at = 0; at < part.shapes.size(); at += rank) {
      lengths += static_cast<uint64_t>(part.shapes[at]);
      for (size_t axis = 0; axis < rank; ++axis) {
        shape[axis] = std::max(shape[axis], static_cast<uint64_t>(part.shapes[at + axis]));
      }
    }
    for (const int64_t timesteps : part.timesteps) {
      cells += static_cast<uint64_t>(timesteps);
      most_timesteps = std::max(most_timesteps, static_cast<uint64_t>(timesteps));
    }
    rows += column.sequence ? part.timesteps.size() : part.shapes.size() / rank;
  }
  if (column.cells_ragged()) {
    shape[0] = lengths;
    return shape;
  }
  if (column.cells_vary()) shape[0] = column.cell.max_length.value_or(shape[0]);
  if (column.sequence && column.timesteps.padded) {
    shape.insert(shape.begin(), column.timesteps.max_length.value_or(most_timesteps));
  }
  shape.insert(shape.begin(), column.timesteps_ragged() ? cells : rows);
  return shape;
}

uint64_t BytesOf(const std::vector<uint64_t>& shape, uint64_t width) {
  return std::accumulate(shape.begin(), shape.end(), width, Times);
}

// Builds one column's arrays. First the cells are padded to one shape or left ragged. Then, in a
// sequence, the rows are padded to one number of timesteps or left ragged.
class Assembler {
 public:
  Assembler(const Schema& schema, size_t column, std::span<Piece> pieces, Pool& pool)
      : number_(column),
        column_(schema.columns[column]),
        facts_(schema.derived[column]),
        pieces_(pieces),
        pool_(pool),
        rank_(column_.shape.size()),
        shapes_(Joined(pieces, column, &Piece::Cells::shapes)),
        timesteps_(Joined(pieces, column, &Piece::Cells::timesteps)) {
    for (Piece& piece : pieces) parts_.push_back(std::move(piece.columns[column].values));
  }

  void Run(std::vector<Array>& arrays) {
    Shape cell = column_.cells_vary() ? CommonShape() : column_.shape;
    const int64_t cells = column_.sequence ? std::reduce(timesteps_.begin(), timesteps_.end())
                                           : static_cast<int64_t>(shapes_.size() / rank_);
    std::vector<int64_t> lengths;
    Shape shape;
    if (column_.cells_ragged()) {
      lengths = EveryNth(shapes_, rank_);
      shape = cell;
      shape[0] = std::reduce(lengths.begin(), lengths.end());
    } else {
      if (column_.cells_vary() && column_.cell.padded) Pad(shapes_, cell);
      shape = Prepend(cells, cell);
    }
    if (column_.sequence && column_.timesteps.padded) {
      shape[0] = Longest(timesteps_, column_.timesteps);
      // Seen as rows of elements, so that each row is one copy.
      const auto elements = static_cast<int64_t>(ElementsOf(cell));
      std::vector<int64_t> row_sizes = timesteps_;
      for (int64_t& size : row_sizes) size *= elements;
      const Shape row{Narrowed(ElementsOf(shape))};
      borrows() ? PadBorrowed(ElementsOf(cell), ElementsOf(row)) : Pad(row_sizes, row);
      if (!column_.window.empty()) {
        shape.insert(shape.erase(shape.begin()), column_.window.begin(), column_.window.end());
      }
      shape = Prepend(std::ssize(timesteps_), shape);
    }
    Array values{column_.type, std::move(shape), JoinParts()};
    if (column_.sparse) return AddSparse(std::move(values), lengths, arrays);
    arrays.push_back(std::move(values));
    if (column_.timesteps_ragged()) {
      AddSplits(column_.timesteps, timesteps_, &Piece::Cells::of_timesteps, arrays);
    }
    if (column_.cells_ragged()) AddSplits(column_.cell, lengths, &Piece::Cells::of_cells, arrays);
  }

 private:
  void AddSplits(const Varying& varying, Sizes items, std::vector<int64_t> Piece::Cells::* cuts,
                 std::vector<Array>& arrays) const {
    for (const auto& lengths : Levels(varying, items, Joined(pieces_, number_, cuts))) {
      arrays.push_back(SplitsOf(lengths, pool_));
    }
  }

  void AddSparse(Array values, Sizes lengths, std::vector<Array>& arrays) const {
    const Shape& size = column_.sparse->size;
    const auto indices = Joined(pieces_, number_, &Piece::Cells::of_cells);
    arrays.push_back(SparseIndices(lengths, indices, size.size(), pool_));
    arrays.push_back(std::move(values));
    arrays.push_back(ArrayOf(Prepend(std::ssize(lengths), size), pool_));
  }

  static int64_t Narrowed(uint64_t size) {
    if (size > INT64_MAX) throw NoMemory(size);
    return static_cast<int64_t>(size);
  }

  static int64_t Longest(Sizes lengths, const Varying& varying) {
    if (varying.max_length) return Narrowed(*varying.max_length);
    return lengths.empty() ? 0 : *std::max_element(lengths.begin(), lengths.end());
  }

  // The smallest shape that holds every cell. Without padding, all but a free length must agree.
  Shape CommonShape() const {
    Shape common = column_.shape;
    for (int64_t& size : common) size = std::max<int64_t>(size, 0);
    std::optional<Sizes> first;
    for (size_t cell = 0; cell * rank_ < shapes_.size(); ++cell) {
      const Sizes shape = Sizes(shapes_).subspan(cell * rank_, rank_);
      if (column_.free && shape[0] == 0) continue;  // It holds nothing, and so fits any shape.
      if (!first) first = shape;
      for (size_t axis = 0; axis < rank_; ++axis) {
        common[axis] = std::max(common[axis], shape[axis]);
        const bool may_differ = column_.cell.padded || (axis == 0 && column_.free);
        if (shape[axis] != (*first)[axis] && !may_differ) ThrowShapesDiffer(cell, shape, *first);
      }
    }
    if (column_.cell.max_length) common[0] = Narrowed(*column_.cell.max_length);
    return common;
  }

  [[noreturn]] void ThrowShapesDiffer(size_t cell, Sizes shape, Sizes first) const {
    Mismatch mismatch(MismatchCause::kShapesDiffer, 0, {shape.begin(), shape.end()});
    mismatch.shape.insert(mismatch.shape.end(), first.begin(), first.end());
    mismatch.column = static_cast<int64_t>(number_);
    size_t row = 0;
    for (const Piece& piece : pieces_) {
      for (const Location& location : piece.locations) {
        const size_t cells = column_.sequence ? static_cast<size_t>(timesteps_[row++]) : 1;
        mismatch.where = location;
        if (cell < cells) throw mismatch;
        cell -= cells;
      }
    }
    throw mismatch;
  }

  // Replaces the parts, which hold items of the given shapes, by one that holds them padded.
  void Pad(Sizes shapes, const Shape& target) {
    const size_t rank = target.size();
    const uint64_t item_bytes = Times(ElementsOf(target), facts_.width);
    GrowingBuffer padded;
    uint8_t* to = padded.Extend(pool_, Times(shapes.size() / rank, item_bytes));
    auto part = parts_.begin();
    Bytes left;
    for (size_t at = 0; at < shapes.size(); at += rank, to += item_bytes) {
      const Sizes shape = shapes.subspan(at, rank);
      const size_t size = ElementsOf(shape) * facts_.width;
      while (left.size < size) left = (part++)->bytes();
      PadItem(left.data, shape, target, to);
      left = {left.data + size, left.size - size};
    }
    parts_.clear();
    parts_.push_back(std::move(padded));
  }

  bool borrows() const {
    return std::ranges::any_of(
        pieces_, [&](const Piece& piece) { return !piece.columns[number_].borrowed.empty(); });
  }

  // Pad for rows of timesteps, some of which still lie in their records. Sizes are in elements.
  void PadBorrowed(uint64_t cell_size, uint64_t row_size) {
    const uint64_t row_bytes = Times(row_size, facts_.width);
    GrowingBuffer padded;
    uint8_t* to = padded.Extend(pool_, Times(timesteps_.size(), row_bytes));
    for (size_t part = 0; part < parts_.size(); ++part) {
      const Piece::Cells& cells = pieces_[part].columns[number_];
      const uint8_t* from = parts_[part].bytes().data;
      auto borrowed = cells.borrowed.begin();
      for (size_t row = 0; row < cells.timesteps.size(); ++row, to += row_bytes) {
        const size_t size = static_cast<size_t>(cells.timesteps[row]) * cell_size * facts_.width;
        size_t done = 0;
        if (borrowed != cells.borrowed.end() && borrowed->row == row) {
          const Strided& timesteps = (borrowed++)->timesteps;
          timesteps.CopyTo(to);
          done = timesteps.count * timesteps.size;
        }
        Copy(to + done, {from + done, size - done});
        Fill(to + size, row_bytes - size);
        from += size;
      }
    }
    parts_.clear();
    parts_.push_back(std::move(padded));
  }

  void PadItem(const uint8_t* from, Sizes shape, Sizes target, uint8_t* to) const {
    const Sizes inner = shape.subspan(1), inner_target = target.subspan(1);
    const size_t size = ElementsOf(inner) * facts_.width;
    const size_t stride = ElementsOf(inner_target) * facts_.width;
    const size_t count = size == 0 ? 0 : static_cast<size_t>(shape[0]);
    if (size == stride) {
      Copy(to, {from, count * size});
    } else {
      for (size_t i = 0; i < count; ++i)
        PadItem(from + i * size, inner, inner_target, to + i * stride);
    }
    Fill(to + count * stride, (static_cast<size_t>(target[0]) - count) * stride);
  }

  void Fill(uint8_t* to, size_t size) const { FillWithPad(to, size, facts_.pad_element); }

  Buffer JoinParts() {
    if (parts_.size() == 1 && parts_[0].size() != 0) return parts_[0].Take();
    size_t size = 0;
    for (const GrowingBuffer& part : parts_) size += part.size();
    GrowingBuffer joined;
    uint8_t* to = joined.Extend(pool_, size);
    for (const GrowingBuffer& part : parts_)
      Copy(std::exchange(to, to + part.size()), part.bytes());
    return joined.Take();
  }

  const size_t number_;
  const Column& column_;
  const Schema::Derived& facts_;
  const std::span<const Piece> pieces_;
  Pool& pool_;
  const size_t rank_;
  const std::vector<int64_t> shapes_, timesteps_;
  std::vector<GrowingBuffer> parts_;  // No cell and no row lies in two of them.
};

}  // namespace

void FillWithPad(uint8_t* to, size_t size, const std::string& pad) {
  if (pad.find_first_not_of(pad[0]) == pad.npos || size == 0) {
    std::memset(to, pad[0], size);
    return;
  }
  Copy(to, Bytes::Of(pad));
  for (size_t done = pad.size(); done < size; done *= 2) {
    Copy(to + done, {to, std::min(done, size - done)});
  }
}

void Assemble(const Schema& schema, size_t column, std::span<Piece> pieces, Pool& pool,
              std::vector<Array>& arrays) {
  try {
    Assembler(schema, column, pieces, pool).Run(arrays);
  } catch (const NoMemory&) {
    const auto shape = ValuesShape(schema.columns[column], column, pieces);
    throw OutputTooLarge(column, shape, BytesOf(shape, schema.derived[column].width));
  }
}

uint64_t BytesToAssemble(const Schema& schema, size_t column, std::span<const Piece> pieces) {
  const Column& spec = schema.columns[column];
  const bool pads_cells = spec.cells_vary() && spec.cell.padded;
  const bool pads_timesteps = spec.sequence && spec.timesteps.padded;
  if (pads_cells || pads_timesteps) {
    const uint64_t once = BytesOf(ValuesShape(spec, column, pieces), schema.derived[column].width);
    return Times(once, uint64_t{pads_cells} + uint64_t{pads_timesteps});
  }
  if (pieces.size() == 1) return 0;  // Its buffer becomes the array.
  uint64_t bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.columns[column].values.size();
  return bytes;
}

Array AssembleLengths(const Schema& schema, size_t column, std::span<const Piece> pieces,
                      Pool& pool) {
  const Column& of = schema.columns[column];
  auto joined = [&](auto list) { return Joined(pieces, column, list); };
  using Cells = Piece::Cells;
  if (of.sequence) {
    return ArrayOf(Levels(of.timesteps, joined(&Cells::timesteps), joined(&Cells::of_timesteps))[0],
                   pool);
  }
  const auto items = EveryNth(joined(&Cells::shapes), of.shape.size());
  return ArrayOf(Levels(of.cell, items, joined(&Cells::of_cells))[0], pool);
}

}  // namespace fastrec
