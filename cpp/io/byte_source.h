// The bytes of one uncompressed stream of records.
#pragma once

#include <cstdint>

namespace fastrec {

class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Waits for the bytes before `offset`. Returns it, or the stream's end if that comes first.
  virtual uint64_t Reach(uint64_t offset) = 0;

  // Copies bytes that have been reached and not released.
  virtual void Read(uint64_t offset, uint64_t size, uint8_t* to) = 0;

  // Promises that nothing before `offset` will be read again.
  virtual void Release(uint64_t /*offset*/) {}

  // Whether the stream ends in damaged compression. Throws if it ends because it could not be
  // read, so that a failed read is never taken for the end of a file.
  virtual bool EndsBroken() { return false; }
};

}  // namespace fastrec
