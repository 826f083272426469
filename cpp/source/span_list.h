// What a SequentialSource reads.
#pragma once

#include <memory>

#include "io/local_file.h"
#include "io/pipe.h"
#include "record/index.h"

namespace fastrec {

// Consecutive records of one file.
struct Span {
  FileInfo file;
  uint64_t first_record = 0;  // The number of the record at `begin`.
  uint64_t begin = 0;
  uint64_t end = kUnbounded;  // Records whose headers start before this byte.

  std::shared_ptr<Pipe> pipe;  // Where a compressed or remote file's bytes come from.

  // Only with a pipe: the record numbers to keep. A compressed file cannot be entered at an offset,
  // so it is read from its start and the other records are dropped.
  uint64_t keep_from = 0;
  uint64_t keep_until = kUnbounded;

  // Only for a whole file: how many records it is listed with, if it is.
  uint64_t listed_records = kUnbounded;
};

// The exception for a file that does not hold its `listed_records`.
struct NotAsListed {
  uint64_t file;
  uint64_t found;  // If that is too many, the file may hold yet more.
};

// A small shuffle buffer cuts files into very many blocks, so those of local files are kept as
// three numbers each, and become Spans only as they are opened.
struct SpanList {
  struct Block {
    uint64_t file;        // Or kUnbounded, for one of the `spans`.
    uint64_t first, end;  // Record numbers. In that case, `first` tells which.
  };
  struct IndexedFile {
    FileInfo info;
    std::shared_ptr<const Index> index;
  };

  std::vector<Span> spans;
  std::vector<Block> blocks{};  // If there are any, they give the order.
  std::vector<IndexedFile> files{};

  size_t size() const { return blocks.empty() ? spans.size() : blocks.size(); }

  Span At(size_t number) const {
    if (const Span* span = Listed(number)) return *span;
    const auto [file, first, end] = blocks[number];
    const auto& [info, index] = files.at(file);
    return {info, first, index->Offset(first), index->Offset(end), nullptr};
  }

  Pipe* PipeAt(size_t number) const {
    const Span* span = Listed(number);
    return span ? span->pipe.get() : nullptr;
  }

 private:
  const Span* Listed(size_t number) const {
    if (blocks.empty()) return &spans[number];
    return blocks[number].file == kUnbounded ? &spans.at(blocks[number].first) : nullptr;
  }
};

}  // namespace fastrec
