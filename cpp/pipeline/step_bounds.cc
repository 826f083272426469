#include "pipeline/step_bounds.h"

namespace fastrec {
namespace {

uint64_t BytesOf(const Record& record) {
  return record.damaged ? record.damage().skipped_bytes : kFramingBytes + record.size;
}

}  // namespace

uint64_t FileBytes(std::span<const Record> records) {
  uint64_t bytes = 0;
  for (const Record& record : records) bytes += BytesOf(record);
  return bytes;
}

StepBounds::StepBounds(BatchSchedule schedule, uint64_t row_bytes)
    : schedule_(std::move(schedule)) {
  if (schedule_.counted()) {
    steps_ = schedule_.steps();
    records_ = schedule_.Begin(steps_);
  }
  if (by_bytes() && row_bytes != 0) {
    schedule_.batch_size =
        std::clamp<uint64_t>(schedule_.batch_bytes / row_bytes, 1, schedule_.batch_size);
  }
}

void StepBounds::SetRecords(uint64_t records) {
  records_ = records;
  if (by_bytes()) {
    steps_ = records == 0 ? 0 : LastCutStep() + 1;
  } else {
    const bool has_remainder = records % schedule_.batch_size != 0 && !schedule_.drop_remainder;
    steps_ = records / schedule_.batch_size + has_remainder;
  }
}

uint64_t StepBounds::StepOf(uint64_t ordinal) const {
  if (!by_bytes()) return schedule_.StepOf(ordinal);
  const auto after = std::upper_bound(cuts_.begin(), cuts_.end(), ordinal);
  return first_ + static_cast<uint64_t>(after - cuts_.begin()) - 1;
}

uint64_t StepBounds::Cut(uint64_t ordinal, std::span<const Record> records, uint64_t bytes) {
  const uint64_t step = LastCutStep();
  if (ordinal != cuts_.back() + last_rows_) return step;  // An error has left a gap.
  auto fit = [&](uint64_t more_rows, uint64_t more_bytes) {
    return last_rows_ + more_rows <= schedule_.batch_size &&
           last_bytes_ + more_bytes <= schedule_.batch_bytes;
  };
  if (fit(records.size(), bytes)) {
    last_rows_ += records.size();
    last_bytes_ += bytes;
    return step;
  }
  for (const Record& record : records) {
    if (!fit(1, BytesOf(record)) && last_rows_ != 0) {
      cuts_.push_back(cuts_.back() + last_rows_);
      last_rows_ = last_bytes_ = 0;
    }
    ++last_rows_;
    last_bytes_ += BytesOf(record);
  }
  return step;
}

// Steps that have not been cut yet are taken to be full.
uint64_t StepBounds::CutAt(uint64_t step) const {
  const uint64_t known = std::min(step, LastCutStep());
  return cuts_[known - first_] + (step - known) * schedule_.batch_size;
}

}  // namespace fastrec
