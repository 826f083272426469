// Layouts that pack records into rows of one length, from the records' lengths alone. Saved states
// depend on them: they must never change.
//
// Each goes through the order once, and keeps a mark every so many records. The records from one
// mark to the next are a *group*, and a row is found by going through its group again.
#pragma once

#include "plan/best_fit.h"
#include "plan/first_fit.h"
#include "plan/layout.h"

namespace fastrec {

// Every record has a segment, even one of length 0, so that each is read and checked. The rows from
// size() on are padding: they have one empty segment, whose `from` is kPadding.
class Packing : public Layout {
 public:
  static constexpr uint32_t kLongestRow = 1 << 24, kPadding = UINT32_MAX;

  uint64_t size() const final { return rows_; }
  RowRecords Take(std::span<const uint64_t> rows) const final;
  Range Reach(uint64_t row) const final;

 protected:
  // `lengths`, by record number, must outlive it.
  Packing(std::shared_ptr<const EpochOrder> order, std::span<const uint32_t> lengths,
          uint32_t row_length);

  // The records at some positions, with their lengths.
  struct Records {
    void Load(const Packing& packing, Range positions);

    EpochOrder::Walker walker;
    std::vector<uint64_t> numbers{};
    std::vector<uint32_t> lengths{};
  };

  // Neither is given a row of padding.
  virtual void TakeFilled(std::span<const uint64_t> rows, RowRecords& taken) const = 0;
  virtual Range GroupsOf(uint64_t row) const = 0;

  const std::span<const uint32_t> lengths_;
  const uint32_t row_length_;
  uint64_t rows_ = 0;
  std::vector<uint64_t> positions_{0};  // Where each group starts, and then the end.
};

// Joins all records, and cuts them wherever a row ends.
class SplitPacking final : public Packing {
 public:
  SplitPacking(std::shared_ptr<const EpochOrder> order, std::span<const uint32_t> lengths,
               uint32_t row_length);

 private:
  void TakeFilled(std::span<const uint64_t> rows, RowRecords& taken) const override;
  Range GroupsOf(uint64_t row) const override;

  std::vector<uint64_t> items_{0};  // Before each group, and then in all.
};

// Keeps records whole, and packs each group by itself. No length may exceed the row's.
class WholePacking final : public Packing {
 public:
  // If there are `outputs` that differ, `lengths` and `row_length` are the longest of theirs.
  WholePacking(std::shared_ptr<const EpochOrder> order, std::span<const uint32_t> lengths,
               uint32_t row_length, std::vector<Lengths> outputs = {});

 private:
  // Sets the row of each of a group's records, and returns the number of rows.
  uint32_t Pack(const Records& group, BestFit& fit, std::vector<uint32_t>& rows) const;
  void TakeFilled(std::span<const uint64_t> rows, RowRecords& taken) const override;
  Range GroupsOf(uint64_t row) const override;

  const std::vector<Lengths> outputs_;
  std::vector<uint64_t> first_rows_{0};  // Of each group, and then the end.
};

}  // namespace fastrec
