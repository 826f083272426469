// The bytes of one file of records, uncompressed.
#pragma once

#include <cstdint>

namespace fastrec {

class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Waits for the bytes before `offset`. Returns it, or the file's end if that comes first.
  virtual uint64_t Reach(uint64_t offset) = 0;

  // Copies bytes that have been reached and not released.
  virtual void Read(uint64_t offset, uint64_t size, uint8_t* to) = 0;

  // Promises that nothing before `offset` will be read again.
  virtual void Release(uint64_t /*offset*/) {}

  // Whether the bytes end because a compressed stream is broken. Throws if they end because the
  // file could not be read, so that a failed read is never taken for the end of a file.
  virtual bool EndsBroken() { return false; }
};

}  // namespace fastrec
