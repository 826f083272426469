// The op FastrecNext(feed: int64) -> a list of tensors, which hands a feed's next batch to
// TensorFlow. Numeric arrays are not copied.
#pragma once

#include <memory>
#include <string>

#include "batch/batch.h"

namespace fastrec::tensorflow {

// Ends the op with one of TensorFlow's status codes. OUT_OF_RANGE is the end of the data.
struct OpError {
  int code;
  std::string message;
};

class Feed {
 public:
  virtual ~Feed() = default;
  virtual Batch Next() = 0;  // Waits. Throws OpError.
};

// Call once. Throws std::runtime_error if TensorFlow lacks a function or refuses the op.
void RegisterOp(const std::vector<std::string>& libraries);

// Makes a feed known to the op under a number; null removes it.
void SetFeed(int64_t number, std::shared_ptr<Feed> feed);

}  // namespace fastrec::tensorflow
