#include "batch/batch.h"

#include <algorithm>
#include <iterator>

#include "batch/assemble.h"

namespace fastrec {
namespace {

template <class T>
void MoveTo(std::vector<T>& to, std::vector<T>& from) {
  to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
  from.clear();
}

// Of a dense column's array.
template <class Size>
std::vector<Size> DenseShape(const Column& column, uint64_t rows) {
  std::vector<Size> shape;
  shape.reserve(1 + column.window.size() + column.shape.size());
  shape.push_back(static_cast<Size>(rows));
  for (const int64_t size : column.window) shape.push_back(static_cast<Size>(size));
  for (const int64_t size : column.shape) shape.push_back(static_cast<Size>(size));
  return shape;
}

}  // namespace

void Skipped::Add(Skipped&& more) {
  MoveTo(damage, more.damage);
  MoveTo(mismatches, more.mismatches);
  bytes += std::exchange(more.bytes, 0);
}

size_t Batch::capacity() const {
  size_t total = 0;
  for (const Array& array : arrays) total += array.buffer.capacity();
  for (const Arena& arena : strings) total += arena.capacity();
  for (const Mismatch& mismatch : skipped.mismatches) total += mismatch.payload.size();
  return total;
}

size_t Piece::capacity() const {
  size_t total = strings.capacity();
  for (const Buffer& lender : lenders) total += lender.capacity();
  for (const Cells& cells : columns) {
    total +=
        cells.values.size() + sizeof(int64_t) * (cells.shapes.size() + cells.timesteps.size() +
                                                 cells.of_cells.size() + cells.of_timesteps.size());
  }
  return total;
}

BatchBuilder::BatchBuilder(std::shared_ptr<const Schema> schema, uint64_t most_rows, Pool& pool)
    : schema_(std::move(schema)), pool_(pool), dense_(schema_->columns.size()) {
  for (size_t i = 0; i < dense_.size(); ++i) {
    if (!schema_->columns[i].dense()) continue;
    const uint64_t bytes = Times(most_rows, schema_->derived[i].row_bytes);
    try {
      dense_[i] = Buffer(pool, bytes);
    } catch (const NoMemory&) {
      throw OutputTooLarge(i, DenseShape<uint64_t>(schema_->columns[i], most_rows), bytes);
    }
  }
}

uint64_t BatchBuilder::DenseRowBytes(const Schema& schema) {
  uint64_t total = 0;
  for (size_t i = 0; i < schema.columns.size(); ++i) {
    if (!schema.columns[i].dense()) continue;
    total += std::min(schema.derived[i].row_bytes, kUnbounded - total);
  }
  return total;
}

void BatchBuilder::MoveInto(BatchBuilder&& other, uint64_t rows) {
  for (size_t i = 0; i < dense_.size(); ++i) {
    if (dense(i)) Copy(other.dense(i), {dense(i), rows * schema_->derived[i].row_bytes});
  }
  dense_ = std::move(other.dense_);
}

uint64_t BatchBuilder::BytesToFinish() const {
  uint64_t total = 0;
  for (const size_t column : schema_->growing) {
    total += std::min(BytesToAssemble(*schema_, column, pieces_), kLargestRecord);
  }
  return total;
}

Skipped BatchBuilder::TakeSkipped() {
  std::sort(pieces_.begin(), pieces_.end(),
            [](const Piece& a, const Piece& b) { return a.first_row < b.first_row; });
  Skipped skipped;
  for (Piece& piece : pieces_) skipped.Add(std::move(piece.skipped));
  return skipped;
}

Batch BatchBuilder::Finish(uint64_t rows) {
  Batch batch;
  batch.skipped = TakeSkipped();  // Also puts the pieces in order.
  batch.rows = rows - batch.skipped.records();
  batch.arrays.reserve(dense_.size());
  for (size_t i = 0; i < dense_.size(); ++i) {
    const Column& column = schema_->columns[i];
    if (column.encoding == Encoding::kLength) {
      batch.arrays.push_back(AssembleLengths(*schema_, column.length_of, pieces_, pool_));
    } else if (!column.dense()) {
      Assemble(*schema_, i, pieces_, pool_, batch.arrays);
    } else {
      if (batch.rows != rows) CloseGaps(i, rows);
      batch.arrays.push_back(
          {column.type, DenseShape<int64_t>(column, batch.rows), std::move(dense_[i])});
    }
  }
  TakeOverPieces(batch);
  return batch;
}

Batch BatchBuilder::FinishWith(
    const std::function<void(std::span<const Piece>, Batch&)>& assemble) {
  Batch batch;
  batch.skipped = TakeSkipped();
  assemble(pieces_, batch);
  TakeOverPieces(batch);
  return batch;
}

// Keeps alive what the batch's strings point into.
void BatchBuilder::TakeOverPieces(Batch& batch) {
  for (Piece& piece : pieces_) {
    batch.bytes += piece.bytes;
    if (piece.strings.capacity() != 0) batch.strings.push_back(std::move(piece.strings));
  }
  pieces_.clear();
  batch.defaults = std::move(schema_);
}

// Moves the rows that were kept down over those that were skipped.
void BatchBuilder::CloseGaps(size_t column, uint64_t rows) {
  const uint64_t size = schema_->derived[column].row_bytes;
  uint8_t* const data = dense(column);
  uint64_t from = 0, to = 0;
  auto keep_until = [&](uint64_t row) {
    std::memmove(data + to * size, data + from * size, (row - from) * size);
    to += row - from;
    from = row + 1;
  };
  for (const Piece& piece : pieces_) {
    for (const uint64_t row : piece.skipped_rows) keep_until(row);
  }
  keep_until(rows);
}

}  // namespace fastrec
