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

// Ordinary batches go straight from the pipeline to the op. For anything else (the end of an epoch,
// a skipped record, an error) it calls `handle_events(events or None)`, which returns the pipeline
// to go on with or None, a status code, and a message.
class PassFeed final : public tensorflow::Feed {
 public:
  explicit PassFeed(py::function handle_events) : handle_events_(handle_events.release()) {}
  ~PassFeed() override {
    WithGil([&] { handle_events_.dec_ref(); });
  }

  Batch Next() override {
    const std::lock_guard lock(mutex_);
    while (true) {
      Delivery delivery;
      auto outcome = Pipeline::Outcome::kEnd;
      try {
        if (pipeline_) outcome = pipeline_->Next(delivery, kPollInterval);
      } catch (...) {
        // An error is thrown again on every call, so Python will meet it too.
      }
      if (outcome == Pipeline::Outcome::kTimeout) continue;
      if (outcome != Pipeline::Outcome::kBatch || delivery.has_events()) HandleEvents(delivery);
      if (outcome == Pipeline::Outcome::kBatch) return std::move(delivery.batch);
    }
  }

 private:
  void HandleEvents(Delivery& delivery) {
    tensorflow::OpError error{tensorflow::kCancelled, "Python is exiting"};
    WithGil([&] {
      try {
        const py::tuple answer = handle_events_(Events::Of(delivery));
        pipeline_ = answer[0].is_none() ? nullptr : answer[0].cast<PythonPipeline&>().pipeline;
        error = {answer[1].cast<int>(), answer[2].cast<std::string>()};
      } catch (const std::exception& unexpected) {
        error = {tensorflow::kInternal, unexpected.what()};
      }
    });
    if (error.code != tensorflow::kOk) throw error;
  }

  const py::handle handle_events_;
  std::mutex mutex_;
  std::shared_ptr<Pipeline> pipeline_;
};

}  // namespace

void BindTensorFlow(py::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { in_python = 0; });  // Those threads stay with the parent.
  module.def("register_op", tensorflow::RegisterOp, "libraries"_a);
  module.def(
      "set_feed",
      [](int64_t number, std::optional<py::function> handle_events) {
        tensorflow::SetFeed(number,
                            handle_events ? std::make_shared<PassFeed>(*handle_events) : nullptr);
      },
      "number"_a, "handle_events"_a);
  module.def("keep_op_out_of_python", [] {
    exiting = true;
    return in_python <= 0;
  });
}

}  // namespace fastrec::bindings
