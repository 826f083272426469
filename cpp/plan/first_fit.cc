#include "plan/first_fit.h"

#include <algorithm>

namespace fastrec {

uint32_t FirstFit(std::span<const Lengths> outputs, std::span<const uint64_t> numbers,
                  std::vector<uint32_t>& rows) {
  const size_t width = outputs.size();
  std::vector<std::pair<uint64_t, uint32_t>> order;  // How little of a row each fills, and which.
  for (uint32_t at = 0; at < numbers.size(); ++at) {
    uint64_t share = 0;
    for (const Lengths& output : outputs) {
      share = std::max(share, (uint64_t{output.of_records[numbers[at]]} << 32) / output.of_row);
    }
    order.emplace_back(~share, at);
  }
  std::ranges::sort(order);

  std::vector<uint32_t> rooms, needed(width);  // For each row, those of its outputs.
  rows.resize(numbers.size());
  size_t first = 0;  // No row before it had room for the last record.
  for (const auto& [unused, at] : order) {
    for (size_t output = 0; output < width; ++output) {
      const uint32_t length = outputs[output].of_records[numbers[at]];
      if (length < needed[output]) first = 0;
      needed[output] = length;
    }
    while (first < rooms.size() &&
           !std::equal(needed.begin(), needed.end(), &rooms[first], std::less_equal())) {
      first += width;
    }
    if (first == rooms.size()) {
      for (const Lengths& output : outputs) rooms.push_back(output.of_row);
    }
    for (size_t output = 0; output < width; ++output) rooms[first + output] -= needed[output];
    rows[at] = static_cast<uint32_t>(first / width);
  }
  return static_cast<uint32_t>(rooms.size() / width);
}

}  // namespace fastrec
