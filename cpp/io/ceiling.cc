#include "io/ceiling.h"

#include <algorithm>
#include <future>
#include <optional>

#include "base/buffer.h"
#include "simd/kernels.h"

namespace fastrec {
namespace {

constexpr uint64_t kExtent = 256 << 10, kRingExtents = 2;

uint32_t CopyExtent(LocalFile& file, uint64_t at, uint64_t size, uint64_t piece, uint8_t* to) {
  const Kernels& kernels = ActiveKernels();
  const uint8_t* const mapped = file.Mapped();
  uint32_t crc = 0;
  const bool copied =
      mapped && ReadMapped([&] {
        for (uint64_t done = 0; done < size; done += piece) {
          crc = kernels.copy_crc(crc, mapped + at + done, std::min(piece, size - done), to + done);
        }
      });
  if (copied) return crc;
  file.Read(at, size, to);
  return kernels.extend_crc(0, to, size);
}

}  // namespace

uint32_t ReadCheckAndCopy(std::span<const FileInfo> files, unsigned threads, uint64_t piece_bytes) {
  std::vector<std::pair<const FileInfo*, uint64_t>> extents;
  for (const FileInfo& file : files) {
    for (uint64_t at = 0; at < file.size; at += kExtent) extents.emplace_back(&file, at);
  }
  std::atomic<size_t> next{0};
  auto work = [&] {
    Pool pool;
    const Buffer ring(pool, kExtent * kRingExtents);
    std::optional<LocalFile> open;
    const FileInfo* opened = nullptr;
    uint32_t sum = 0;
    for (size_t i, done = 0; (i = next++) < extents.size(); ++done) {
      const auto [file, at] = extents[i];
      if (std::exchange(opened, file) != file) open.emplace(*file);
      sum += CopyExtent(*open, at, std::min(kExtent, file->size - at), piece_bytes,
                        ring.data() + done % kRingExtents * kExtent);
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
