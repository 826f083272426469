#include "plan/buckets.h"

#include <algorithm>
#include <array>
#include <bit>
#include <stdexcept>

#include "base/random.h"

namespace fastrec {
namespace {

// A length's class goes by its highest six bits.
constexpr uint16_t ClassOf(uint32_t length) {
  const auto dropped = static_cast<uint32_t>(std::bit_width(length >> 6));
  return static_cast<uint16_t>(32 * dropped + (length >> dropped));
}

struct Class {
  uint64_t records = 0, next = 0;
  uint32_t longest = 1;
};
using Classes = std::array<Class, ClassOf(UINT32_MAX) + 1>;

// Cuts the records, sorted by class, into batches.
std::vector<Range> Cut(const Classes& classes, const BucketOptions& options) {
  std::vector<Range> batches;
  uint64_t at = 0;
  for (const Class& each : classes) {
    const uint64_t most =
        options.max_tokens ? options.max_tokens / each.longest : options.batch_size;
    if (most == 0) throw std::invalid_argument("a record fits no batch");
    for (const uint64_t end = at + each.records; at < end; batches.back().end = at) {
      if (batches.empty() || batches.back().size() >= most) batches.push_back({at, at});
      at = std::min(end, batches.back().begin + most);
    }
  }
  return batches;
}

}  // namespace

Buckets::Buckets(std::shared_ptr<const EpochOrder> order, std::span<const uint32_t> lengths,
                 BucketOptions options)
    : Layout(std::move(order)) {
  if (lengths.size() != order_->size()) throw std::invalid_argument("each record needs a length");
  const uint64_t multiple = options.max_tokens ? 1 : options.batch_size;
  const uint64_t total = lengths.size() - (options.drop_remainder ? lengths.size() % multiple : 0);
  numbers_.reserve(total);
  EpochOrder::Walker walker(*order_);
  std::vector<uint64_t> numbers;
  for (const uint64_t position : order_->rounds()) {
    const uint64_t end = std::min(total, (position + multiple - 1) / multiple * multiple);
    if (end == rounds_.back()) continue;
    walker.Fill({rounds_.back(), end}, numbers);
    AddRound(numbers, lengths, options);
    rounds_.push_back(end);
  }
}

void Buckets::AddRound(std::vector<uint64_t>& numbers, std::span<const uint32_t> lengths,
                       const BucketOptions& options) {
  // Each number carries its class in its high bits, which spares looking the length up again.
  constexpr int kClassShift = 48;
  Classes classes{};
  for (uint64_t& number : numbers) {
    const uint32_t length = lengths[number];
    Class& its = classes[ClassOf(length)];
    ++its.records;
    its.longest = std::max(its.longest, length);
    number |= uint64_t{ClassOf(length)} << kClassShift;
  }
  for (size_t i = 1; i < classes.size(); ++i) {
    classes[i].next = classes[i - 1].next + classes[i - 1].records;
  }
  const size_t before = numbers_.size();
  numbers_.resize(before + numbers.size());
  uint64_t* const round = numbers_.data() + before;
  for (const uint64_t number : numbers) {
    round[classes[number >> kClassShift].next++] = number % (uint64_t{1} << kClassShift);
  }

  std::vector<Range> batches = Cut(classes, options);
  if (const auto key = order_->KeyFor(rounds_.size())) Random(*key).Shuffle(batches);
  auto to = numbers.begin();
  for (const Range batch : batches) {
    to = std::copy(round + batch.begin, round + batch.end, to);
    cuts_.push_back(cuts_.back() + batch.size());
  }
  std::copy(numbers.begin(), numbers.end(), round);
}

RowRecords Buckets::Take(std::span<const uint64_t> rows) const {
  RowRecords taken;
  taken.numbers.reserve(rows.size());
  for (const uint64_t row : rows) taken.numbers.push_back(numbers_.at(row));
  return taken;
}

Range Buckets::Reach(uint64_t row) const {
  const size_t round = PartAt(rounds_, row);
  return {rounds_[round], rounds_.at(round + 1)};
}

}  // namespace fastrec
