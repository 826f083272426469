// Connects a pass to the TensorFlow op.
#include <pthread.h>

#include "bindings/python.h"
#include "tensorflow/c_api.h"
#include "tensorflow/op.h"

namespace fastrec::bindings {
namespace {

// An exiting program waits for TensorFlow's threads, so none may be in Python by then.
std::atomic<bool> exiting{false};
std::atomic<int> in_python{0};

// Runs `work` on one of TensorFlow's threads, which holds no GIL, unless the program is exiting.
template <class Work>
void WithGil(Work work) {
  ++in_python;
  if (!exiting) {
    PyGILState_STATE state{};
    TakeGilOrPark([&] { state = PyGILState_Ensure(); });
    TakeGilOrPark(work);  // Python code may give the GIL up and ask for it again.
    PyGILState_Release(state);
  }
  --in_python;
}

// Runs Python for an op. `work` returns the status, which is thrown unless it is OK.
template <class Work>
void AskPython(Work work) {
  tensorflow::OpError status{tensorflow::kCancelled, "Python is exiting"};
  WithGil([&] {
    try {
      status = work();
    } catch (const std::exception& unexpected) {
      status = {tensorflow::kInternal, unexpected.what()};
    }
  });
  if (status.code != tensorflow::kOk) throw status;
}

// Ordinary batches go straight from the pipeline to the op. For anything else (the end of an epoch,
// a skipped record, an error) it calls `handle_events(events or None)`, which returns the pipeline
// to go on with or None, a status code, and a message. A feed whose batches Python makes returns,
// in place of a pipeline, whether it now holds the next.
class PassFeed final : public tensorflow::Feed {
 public:
  explicit PassFeed(py::function handle_events) : handle_events_(handle_events.release()) {}
  ~PassFeed() override {
    WithGil([&] { handle_events_.dec_ref(); });
  }

  bool Advance() override {
    const std::lock_guard lock(mutex_);
    batch_.reset();  // If there is one, its element was cancelled.
    return Fetch();
  }

  Batch Take() override {
    const std::lock_guard lock(mutex_);
    while (!batch_) Fetch();
    return *std::exchange(batch_, std::nullopt);
  }

 private:
  bool Fetch() {
    Delivery delivery;
    auto outcome = Pipeline::Outcome::kEnd;
    try {
      if (pipeline_) outcome = pipeline_->Next(delivery, kPollInterval);
    } catch (...) {
      // An error is thrown again on every call, so Python will meet it too.
    }
    if (outcome == Pipeline::Outcome::kTimeout) return false;
    if (outcome != Pipeline::Outcome::kBatch) return HandleEvents(delivery);
    if (delivery.has_events()) HandleEvents(delivery);
    batch_ = std::move(delivery.batch);
    return true;
  }

  // Returns whether Python holds a batch.
  bool HandleEvents(Delivery& delivery) {
    bool held = false;
    AskPython([&]() -> tensorflow::OpError {
      const py::tuple answer = handle_events_(Events::Of(delivery));
      const bool served = py::isinstance<PythonPipeline>(answer[0]);
      pipeline_ = served ? answer[0].cast<PythonPipeline&>().pipeline : nullptr;
      held = answer[0].ptr() == Py_True;
      return {answer[1].cast<int>(), answer[2].cast<std::string>()};
    });
    return held;
  }

  const py::handle handle_events_;
  std::mutex mutex_;
  std::shared_ptr<Pipeline> pipeline_;
  std::optional<Batch> batch_;
};

class PythonOpener final : public tensorflow::Opener {
 public:
  PythonOpener(py::function open, py::function close)
      : open_(open.release()), close_(close.release()) {}

  Opened Open(const Request& request) override {
    Opened opened;
    AskPython([&]() -> tensorflow::OpError {
      const py::tuple answer =
          open_(request.dataset, request.branch, py::bytes(request.saved_start), request.steps);
      opened = {answer[0].cast<int64_t>(), answer[1].cast<std::string>()};
      return {tensorflow::kOk, ""};
    });
    return opened;
  }

  void Close(int64_t feed) override {
    WithGil([&] {
      const py::error_scope pending;  // An iterator may be freed while an exception unwinds.
      try {
        close_(feed);
      } catch (py::error_already_set& error) {
        error.discard_as_unraisable("closing a pass of a fastrec dataset");
      }
    });
  }

 private:
  const py::handle open_, close_;  // For the life of the process.
};

}  // namespace

void BindTensorFlow(py::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { in_python = 0; });  // Those threads stay with the parent.
  module.def(
      "register_ops",
      [](const std::vector<std::string>& libraries, py::function open, py::function close) {
        tensorflow::RegisterOps(libraries, std::make_unique<PythonOpener>(open, close));
      },
      "libraries"_a, "open"_a, "close"_a);
  module.def(
      "set_feed",
      [](int64_t number, std::optional<py::function> handle_events) {
        tensorflow::SetFeed(number,
                            handle_events ? std::make_shared<PassFeed>(*handle_events) : nullptr);
      },
      "number"_a, "handle_events"_a);
  module.def("branches_made", tensorflow::BranchesMade);
  module.def("keep_op_out_of_python", [] {
    exiting = true;
    return in_python <= 0;
  });
}

}  // namespace fastrec::bindings
