// Decodes records into the rows of a batch, and leaves out those that are to be skipped.
#pragma once

#include <span>

#include "decode/columnwise.h"
#include "decode/record_decoder.h"
#include "plan/plan.h"

namespace fastrec {

// What is known of records besides their bytes and locations.
struct Labels {
  CropKeys crop_keys{};
  std::vector<uint64_t> firsts{};      // Each file's first record number, for Encoding::kNumber.
  std::shared_ptr<const Plan> plan{};  // If there is one, it has the crops' keys and the numbers.
};

// Not thread-safe: each thread has its own.
class Decoder {
 public:
  // With a plan, the schema and the policy are those of its first decoding.
  Decoder(const Schema& schema, SkipPolicy skip_policy, Pool& pool, Labels labels = {});

  // Writes the records to the rows from `first_row` on. Throws a Damaged or a Mismatch for a
  // record that is not to be skipped; rows_done() then tells which it was. `ordinal` is the first
  // record's, and matters only with a plan. With the records' `run`, some may be unread, and the
  // piece may borrow from them.
  Piece Decode(std::span<const Record> records, const BatchBuilder& batch, uint64_t first_row,
               uint64_t ordinal = 0, const Run* run = nullptr);
  size_t rows_done() const { return rows_done_; }

 private:
  struct Sizes {
    size_t values = 0, shapes = 0, timesteps = 0, of_cells = 0, of_timesteps = 0;
  };
  struct Reader {
    std::unique_ptr<RecordDecoder> decoder;
    SkipPolicy skip_policy;
    uint64_t piece = 0;  // The last that it has begun.
  };

  template <bool kPlain>
  [[gnu::noinline]] void DecodeEach(std::span<const Record> records, const BatchBuilder& batch,
                                    uint64_t ordinal, LocalFile* file, Piece& piece);
  Reader& ReaderFor(uint64_t ordinal, const BatchBuilder& batch, Piece& piece);
  void Label(const Schema& schema, const Record& record, uint64_t ordinal,
             const BatchBuilder& batch, uint64_t row) const;
  void CheckLengths(const Schema& schema, uint64_t ordinal, Piece& piece) const;
  void Commit(const Record& record, Piece& piece);
  void Skip(const Record& record, uint64_t row, Mismatch& mismatch, bool allowed, Piece& piece);

  const Schema& schema_;
  Pool& pool_;
  const Labels labels_;
  const Plan* const plan_ = labels_.plan.get();
  std::vector<Reader> readers_;   // One for each decoding, made on first use.
  std::vector<Sizes> committed_;  // Of each column, after the last record that matched.
  ColumnwiseReader columnwise_{schema_, pool_};
  LargeRecordReader large_{schema_, pool_};
  uint64_t pieces_ = 0;
  size_t rows_done_ = 0;
  bool may_borrow_ = false;
};

}  // namespace fastrec
