// An index that passes its checks, however it lies, never makes a fetch go astray in memory.
#include <numeric>

#include "record/framing.h"
#include "simd/kernels.h"
#include "source/file_table.h"
#include "support.h"

namespace fastrec {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static TemporaryFile file;
  static const FileInfo info = [] {
    uint8_t records[4 * 20] = {};
    for (size_t at = 0; at < sizeof records; at += 20) WriteFrame(records + at, 4);
    return file.Fill({records, sizeof records});
  }();
  Pool pool;
  Buffer stored = Buffer::CopyOf(pool, {data, size});
  if (size >= 16) {  // A fuzzer cannot guess the checksum.
    Store(stored.data() + 12, ActiveKernels().extend_crc(0, data + 16, size - 16));
  }
  auto parsed = Index::Parse(std::move(stored), size);
  if (!parsed) return 0;
  const auto index = std::make_shared<const Index>(std::move(*parsed));
  std::vector<uint64_t> numbers(index->records());
  std::iota(numbers.begin(), numbers.end(), uint64_t{0});
  for (const uint64_t number : numbers) {
    CHECK(index->Offset(number) <= index->Offset(number + 1));
    CHECK(index->FirstFrom(index->Offset(number)) <= number);
  }
  try {
    Run run;
    FileTable files({info}, {index}, size % 2);
    Located located = files.Locate(numbers, {});
    for (const Located::Part part : located.runs) {
      files.Fetch(located, part, {}, pool, run);
      for (const Record& record : run.records) {
        CHECK(record.damaged || (record.offset % 20 == 0 && record.size == 4));
      }
    }
  } catch (const Damaged&) {
  }
  return 0;
}

}  // namespace fastrec
