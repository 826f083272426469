// The ops that hand a feed's batches to TensorFlow.
//
// FastrecAdvance(saved start, steps) -> (saved start, steps, ready, feed) is the body of a `scan`,
// whose state is the first two. So a checkpoint of the iterator holds them. A saved start is bytes
// that say where the pass began, and its buffer keeps the feed open. Any other buffer opens a new
// feed: an empty one at the stream's position, and one from a checkpoint after so many steps.
//
// A kernel of the C API cannot see that it is cancelled. So FastrecAdvance waits only briefly, and
// says whether a batch is ready; TensorFlow checks for cancellation before it calls again.
//
// FastrecUntilEnd(feed) -> feed ends the data after the last batch. It comes after the `filter`
// that drops the steps that were not ready, because a `filter` that meets the end forgets its
// input's state, and with it the epoch.
//
// FastrecNext(feed) -> a list of tensors gives that batch. Numeric arrays are not copied.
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

// Both methods throw OpError.
class Feed {
 public:
  virtual ~Feed() = default;
  virtual bool Advance() = 0;  // To the next batch. False if that is not ready after a short wait.
  virtual Batch Take() = 0;    // The batch advanced to, or else the next, however long that takes.
};

class Opener {
 public:
  struct Request {
    int64_t dataset;  // The op's attribute.
    int64_t branch;   // Which use of the dataset in which iterator; see BranchesMade.
    std::string saved_start;
    int64_t steps;
  };
  struct Opened {
    int64_t feed;  // Known to SetFeed.
    std::string saved_start;
  };

  virtual ~Opener() = default;
  virtual Opened Open(const Request& request) = 0;  // Throws OpError.
  virtual void Close(int64_t feed) = 0;
};

// Call once. Throws std::runtime_error if TensorFlow lacks a function or refuses an op.
void RegisterOps(const std::vector<std::string>& libraries, std::unique_ptr<Opener> opener);

// The number of the newest branch. They are counted from 1, as their iterators are made.
int64_t BranchesMade();

// Makes a feed known to the ops under a number; null removes it.
void SetFeed(int64_t number, std::shared_ptr<Feed> feed);

}  // namespace fastrec::tensorflow
