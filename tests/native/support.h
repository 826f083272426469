// What the native tests and fuzzers share.
#pragma once

#include <stdlib.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include "io/local_file.h"
#include "record/record.h"

#define CHECK(condition)                                                   \
  do {                                                                     \
    if (!(condition)) {                                                    \
      std::fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
      std::abort();                                                        \
    }                                                                      \
  } while (false)

namespace fastrec {

// Input with exactly the slack that parsers are promised, so that a sanitizer sees any read past
// it. A Buffer's capacity is rounded up.
class Exact {
 public:
  explicit Exact(Bytes bytes, uint8_t slack = 0xa5) : memory_(bytes.size + kSlack, slack) {
    Copy(memory_.data(), bytes);
  }
  Bytes bytes() const { return {memory_.data(), memory_.size() - kSlack}; }

 private:
  std::vector<uint8_t> memory_;
};

// A temporary file, which has no name in any folder.
class TemporaryFile {
 public:
  TemporaryFile() : file_(std::tmpfile()) { CHECK(file_); }
  ~TemporaryFile() { std::fclose(file_); }

  FileInfo Fill(Bytes bytes, uint64_t number = 0) {
    const int descriptor = fileno(file_);
    CHECK(ftruncate(descriptor, static_cast<off_t>(bytes.size)) == 0);
    CHECK(pwrite(descriptor, bytes.data, bytes.size, 0) == static_cast<ssize_t>(bytes.size));
    return {number, "/dev/fd/" + std::to_string(descriptor), bytes.size};
  }

 private:
  std::FILE* file_;
};

}  // namespace fastrec
