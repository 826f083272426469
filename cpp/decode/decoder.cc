#include "decode/decoder.h"

#include <algorithm>

namespace fastrec {
namespace {

// Of the record that was decoded last.
int64_t& LengthOf(const Column& column, Piece::Cells& cells) {
  return column.sequence ? cells.timesteps.back() : cells.shapes.end()[-std::ssize(column.shape)];
}

void StorePartition(const Column& column, size_t number, uint64_t file, uint8_t* out) {
  const std::optional<std::string>& value = column.by_file.at(file - column.first_file);
  if (!value) {
    Mismatch mismatch(MismatchCause::kMissing);
    mismatch.column = static_cast<int64_t>(number);
    throw mismatch;
  }
  column.type == Type::kBytes ? Store(out, Bytes::Of(*value)) : Copy(out, Bytes::Of(*value));
}

struct FreeItsMemory {
  void operator()(LargeRecordReader* reader) const { reader->FreeMemory(); }
};

// Shares those of the run's buffers that hold borrowed timesteps. A pile of the block shuffle has
// many more.
void KeepLenders(const Run& run, Piece& piece) {
  auto keep_if_lender = [&](const Buffer& buffer) {
    auto lies_in_it = [&](const Piece::Borrowed& row) { return buffer.Holds(row.timesteps.first); };
    auto borrows = [&](const auto& cells) {
      return std::ranges::any_of(cells.borrowed, lies_in_it);
    };
    if (std::ranges::any_of(piece.columns, borrows)) piece.lenders.push_back(buffer.Share());
  };
  keep_if_lender(run.window);
  std::ranges::for_each(run.extra.pages(), keep_if_lender);
}

}  // namespace

Decoder::Decoder(const Schema& schema, SkipPolicy skip_policy, Pool& pool, Labels labels)
    : schema_(schema),
      pool_(pool),
      labels_(std::move(labels)),
      readers_(plan_ ? plan_->decodings->size() : 1),
      committed_(schema.columns.size()) {
  readers_[0] = {std::make_unique<RecordDecoder>(schema, pool, labels_.crop_keys), skip_policy};
}

Piece Decoder::Decode(std::span<const Record> records, const BatchBuilder& batch,
                      uint64_t first_row, uint64_t ordinal, const Run* run) {
  LocalFile* const file = run ? run->file.get() : nullptr;
  may_borrow_ = run && !file && !(plan_ && plan_->row_length != 0);
  Piece piece;
  piece.first_row = first_row;
  rows_done_ = 0;
  readers_[0].piece = ++pieces_;
  readers_[0].decoder->BeginPiece(batch, piece, may_borrow_);
  columnwise_.BeginPiece(batch, piece.strings);
  if (!schema_.growing.empty()) piece.columns.resize(committed_.size());
  for (const size_t column : schema_.growing) {
    // More than the last piece needed, so that the buffer seldom has to move.
    const size_t expected = std::exchange(committed_[column], {}).values;
    piece.columns[column].values.Reserve(pool_, expected + std::min<size_t>(expected, 1 << 20));
  }
  const bool plain = readers_.size() == 1 && schema_.labels.empty() && schema_.measured.empty() &&
                     !(plan_ && schema_.has_images()) && !file;
  // An idle worker must not keep a record's worth of memory, whatever is thrown.
  const std::unique_ptr<LargeRecordReader, FreeItsMemory> free_at_end(&large_);
  plain ? DecodeEach<true>(records, batch, ordinal, file, piece)
        : DecodeEach<false>(records, batch, ordinal, file, piece);
  if (may_borrow_) KeepLenders(*run, piece);
  return piece;
}

template <bool kPlain>
void Decoder::DecodeEach(std::span<const Record> records, const BatchBuilder& batch,
                         uint64_t ordinal, LocalFile* file, Piece& piece) {
  const bool grows = !schema_.growing.empty();
  Reader& first = readers_[0];
  RecordDecoder& first_decoder = *first.decoder;
  const uint64_t first_row = piece.first_row;
  uint64_t row = first_row, bytes = 0;
  for (size_t at = 0; at < records.size(); ++at) {
    if (const size_t read = kPlain ? columnwise_.Read(records.subspan(at), row) : 0) {
      for (const Record& done : records.subspan(at, read)) bytes += kFramingBytes + done.size;
      at += read;
      row += read;
      ordinal += read;
      rows_done_ = row - first_row;
      if (at == records.size()) break;
    }
    const Record& record = records[at];
    Reader& reader = kPlain || !plan_ ? first : ReaderFor(ordinal, batch, piece);
    if (record.damaged) [[unlikely]] {
      const Damaged damaged{record.location(), record.damage()};
      if (!reader.skip_policy.damage) throw damaged;
      piece.skipped.damage.push_back(damaged);
      piece.skipped.bytes += damaged.damage.skipped_bytes;
      piece.skipped_rows.push_back(row);
    } else {
      const bool unread = !kPlain && file && !record.data;
      try {
        if (unread) {
          const Record read = large_.ReadWithHoles(record, *file, batch, row);
          reader.decoder->Read(read, large_.holes(), row, piece);
        } else {
          (kPlain ? first_decoder : *reader.decoder).Read(record, row, piece);
        }
        if (!kPlain) {
          CheckLengths(reader.decoder->schema(), ordinal, piece);
          Label(reader.decoder->schema(), record, ordinal, batch, row);
        }
        if (grows) Commit(record, piece);
        const bool counted = !kPlain && plan_ && plan_->row_length && plan_->continued[ordinal];
        if (!counted) bytes += kFramingBytes + record.size;
      } catch (Mismatch& mismatch) {
        // The message is made from the whole payload.
        Skip(unread ? large_.ReadWhole(record, *file) : record, row, mismatch,
             reader.skip_policy.mismatch, piece);
      }
    }
    rows_done_ = ++row - first_row;
    ++ordinal;
  }
  piece.bytes = bytes;
}

inline Decoder::Reader& Decoder::ReaderFor(uint64_t ordinal, const BatchBuilder& batch,
                                           Piece& piece) {
  const Plan::Origin& origin = plan_->OriginOf(ordinal);
  Reader& reader = readers_[origin.decoding];
  if (reader.piece != pieces_) [[unlikely]] {
    if (!reader.decoder) {
      const auto& [schema, skip_policy] = plan_->decodings->at(origin.decoding);
      reader = {std::make_unique<RecordDecoder>(*schema, pool_, labels_.crop_keys), skip_policy};
    }
    reader.piece = pieces_;
    reader.decoder->BeginPiece(batch, piece, may_borrow_);
  }
  if (reader.decoder->schema().has_images()) reader.decoder->SetDrawsKey(plan_->DrawsKey(ordinal));
  return reader;
}

inline void Decoder::Label(const Schema& schema, const Record& record, uint64_t ordinal,
                           const BatchBuilder& batch, uint64_t row) const {
  for (const size_t column : schema.labels) {
    const Column& spec = schema.columns[column];
    if (spec.encoding == Encoding::kPartition) {
      StorePartition(spec, column, record.file, batch.dense(column) + SizeOf(spec.type) * row);
    } else if (spec.encoding == Encoding::kSource) {
      Store(batch.dense(column) + 4 * row, plan_ ? plan_->OriginOf(ordinal).source : 0);
    } else {
      Store(batch.dense(column) + 8 * row,
            plan_ ? plan_->ShownNumber(ordinal) : labels_.firsts.at(record.file) + record.number);
    }
  }
}

// Also appends each column's `eos`, which counts. A plan knows a record by its longest column.
inline void Decoder::CheckLengths(const Schema& schema, uint64_t ordinal, Piece& piece) const {
  if (schema.measured.empty()) return;
  auto fail = [](MismatchCause cause, size_t column, Shape lengths) {
    Mismatch mismatch(cause, 0, std::move(lengths));
    mismatch.column = static_cast<int64_t>(column);
    throw mismatch;
  };
  const size_t first = schema.measured[0];
  int64_t length = 0;
  for (const size_t column : schema.measured) {
    const Column& spec = schema.columns[column];
    int64_t& own = LengthOf(spec, piece.columns[column]);
    if (!spec.eos.empty()) {
      Copy(piece.columns[column].values.Extend(pool_, spec.eos.size()), Bytes::Of(spec.eos));
      ++own;
    }
    if (column != first && own != length && !spec.whole_row) {
      fail(MismatchCause::kLengthsDiffer, column, {own, length});
    }
    if (static_cast<uint64_t>(own) > (spec.whole_row ? spec.whole_row : schema.longest)) {
      fail(MismatchCause::kOverBudget, column, {own});
    }
    length = std::max(length, own);
  }
  if (plan_ && plan_->row_length && length != plan_->lengths[ordinal]) {
    fail(MismatchCause::kUnplannedLength, first, {length, plan_->lengths[ordinal]});
  }
  if (plan_ && !plan_->row_length && schema.longest != kUnbounded) {  // Buckets with max_tokens.
    const auto room = static_cast<int64_t>(schema.longest / plan_->RowsWith(ordinal));
    if (length > room) fail(MismatchCause::kUnplannedLength, first, {length, room});
  }
}

// Notes the sizes to which Skip returns if the next record does not match.
void Decoder::Commit(const Record& record, Piece& piece) {
  for (const size_t column : schema_.growing) {
    const Piece::Cells& cells = piece.columns[column];
    committed_[column] = {cells.values.size(), cells.shapes.size(), cells.timesteps.size(),
                          cells.of_cells.size(), cells.of_timesteps.size()};
  }
  if (schema_.records_set_shapes) piece.locations.push_back(record.location());
}

// Throws the mismatch unless skipping is `allowed`. If it is, removes what the record has added.
void Decoder::Skip(const Record& record, uint64_t row, Mismatch& mismatch, bool allowed,
                   Piece& piece) {
  mismatch.where = record.location();
  const bool skips = allowed && mismatch.skippable();
  if (piece.skipped.mismatches.empty() || !skips) mismatch.payload = record.payload().text();
  if (!skips) throw mismatch;
  for (const size_t column : schema_.growing) {
    Piece::Cells& cells = piece.columns[column];
    cells.values.Truncate(committed_[column].values);
    cells.shapes.resize(committed_[column].shapes);
    cells.timesteps.resize(committed_[column].timesteps);
    if (!cells.borrowed.empty() && cells.borrowed.back().row == cells.timesteps.size()) {
      cells.borrowed.pop_back();
    }
    cells.of_cells.resize(committed_[column].of_cells);
    cells.of_timesteps.resize(committed_[column].of_timesteps);
  }
  piece.skipped.mismatches.push_back(std::move(mismatch));
  piece.skipped.bytes += kFramingBytes + record.size;
  piece.skipped_rows.push_back(row);
}

}  // namespace fastrec
