#include "io/ceiling.h"

#include <algorithm>
#include <future>
#include <optional>

#include "base/buffer.h"
#include "simd/kernels.h"

namespace fastrec {

uint32_t ReadCheckAndCopy(std::span<const FileInfo> files, unsigned threads) {
  constexpr uint64_t kStretch = 256 << 10, kOutputStretches = 8;
  std::vector<std::pair<const FileInfo*, uint64_t>> stretches;
  for (const FileInfo& file : files) {
    for (uint64_t at = 0; at < file.size; at += kStretch) stretches.emplace_back(&file, at);
  }
  std::atomic<size_t> next{0};
  auto work = [&] {
    Pool pool;
    const Buffer input(pool, kStretch), output(pool, kStretch * kOutputStretches);
    std::optional<LocalFile> open;
    const FileInfo* opened = nullptr;
    uint32_t sum = 0;
    for (size_t i, done = 0; (i = next++) < stretches.size(); ++done) {
      const auto [file, at] = stretches[i];
      if (std::exchange(opened, file) != file) open.emplace(*file);
      const uint64_t size = std::min(kStretch, file->size - at);
      open->Read(at, size, input.data());
      sum += ActiveKernels().extend_crc(0, input.data(), size);
      Copy(output.data() + done % kOutputStretches * kStretch, {input.data(), size});
    }
    return sum;
  };
  std::vector<std::future<uint32_t>> helpers;
  while (helpers.size() + 1 < threads) helpers.push_back(std::async(std::launch::async, work));
  uint32_t sum = work();
  for (auto& helper : helpers) sum += helper.get();
  return sum;
}

}  // namespace fastrec
