// The first byte chooses a window of the JPEG file that follows.
#include "jpeg_comparison.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size != 0) fastrec::CompareWithLibrary({data + 1, size - 1}, data[0]);
  return 0;
}
