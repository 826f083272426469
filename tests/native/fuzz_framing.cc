// However a damaged stream is cut into ranges, and from a file or a pipe, it has the same records.
#include "record/framing.h"
#include "source/stream_source.h"
#include "support.h"

namespace fastrec {
namespace {

// A fuzzer cannot guess checksums, so its input is a program: frame the next n bytes, frame
// everything so far once more, flip a bit, add bytes as they are, or cut.
std::vector<uint8_t> Build(Bytes program) {
  std::vector<uint8_t> stream;
  for (const uint8_t* at = program.data; program.end() - at >= 2 && stream.size() < 1000;) {
    const uint8_t operation = *at++, argument = *at++;
    const size_t size = std::min<size_t>(argument, static_cast<size_t>(program.end() - at));
    auto frame = [&](std::vector<uint8_t> payload) {
      const size_t start = stream.size();
      stream.resize(start + kFramingBytes + payload.size());
      Copy(&stream[start + kHeaderBytes], {payload.data(), payload.size()});
      WriteFrame(&stream[start], payload.size());
    };
    const size_t back = std::min<size_t>(argument, stream.size());
    switch (operation % 8) {
      case 0:
        frame(stream);
        break;
      case 1:
        if (back != 0) stream[stream.size() - back] ^= static_cast<uint8_t>(1 << operation / 32);
        break;
      case 2:
        stream.insert(stream.end(), at, at + size);
        at += size;
        break;
      case 3:
        stream.resize(stream.size() - back);
        break;
      default:
        frame({at, at + size});
        at += size;
    }
  }
  return stream;
}

// Each record's offset, and its size or else -1. Last, -2 if the stream ends in an exception.
std::vector<int64_t> Read(Span span, uint64_t turn_bytes, Checks checks, Bytes stream,
                          std::shared_ptr<Pool> pool) {
  StreamSource source({span}, {1, turn_bytes, 0}, checks, pool);
  std::vector<int64_t> found;
  uint64_t number = 0, offset = 0;
  for (Run run; source.Next(run); run.Clear()) {
    for (const Record& record : run.records) {
      CHECK(record.number == number++ && record.offset == offset);  // No byte goes uncounted.
      offset += record.damaged ? record.damage().lost_bytes : kFramingBytes + record.size;
      found.push_back(static_cast<int64_t>(record.offset));
      found.push_back(record.damaged ? -1 : static_cast<int64_t>(record.size));
      if (record.damaged) continue;
      const uint8_t* header = stream.data + record.offset;
      CHECK(record.payload().text() == (Bytes{header + kHeaderBytes, record.size}.text()));
      CHECK(!checks.crc || (HeaderHolds(header) && !PayloadFault(header, record.size, checks)));
    }
    if (run.failure) found.push_back(-2);
    if (run.ends) CHECK(offset == stream.size);
  }
  return found;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 2) return 0;
  static TemporaryFile file;
  static const auto pool = std::make_shared<Pool>();
  const std::vector<uint8_t> built = Build({data + 2, size - 2});
  const Bytes stream{built.data(), built.size()};
  const bool crc = data[0] % 4 != 0;
  const Checks checks{crc, crc && data[0] % 4 != 1, false, data[0] & 4 ? 100 : kLargestRecord};

  Span span;
  span.file = file.Fill(stream);
  const auto whole = Read(span, 1 << 20, checks, stream, pool);
  CHECK(whole == Read(span, data[1] + 16u, checks, stream, pool));
  span.pipe = std::make_shared<Pipe>(pool, 0, 0, 1 << 20);
  for (size_t at = 0; at < stream.size; at += 50) {
    span.pipe->Push({stream.data + at, std::min<size_t>(50, stream.size - at)});
  }
  span.pipe->End(Pipe::Ending::kClean);
  CHECK(whole == Read(span, data[1] + 16u, checks, stream, pool));
  return 0;
}

}  // namespace fastrec
