#include "tensorflow/op.h"

#include <atomic>
#include <map>
#include <mutex>
#include <stdexcept>

#include "tensorflow/call.h"

namespace fastrec::tensorflow {
namespace {

constexpr std::align_val_t kTensorAlignment{64};  // TensorFlow copies what is aligned less.
constexpr int64_t kFailed = -2, kEnded = -3;      // In place of a feed's number.

struct OpenPass {
  int64_t feed = 0;
  bool failed = false;
};

// Never destroyed, so that it outlives TensorFlow's threads.
struct Registry {
  Api api;
  std::unique_ptr<Opener> opener;
  std::atomic<int64_t> branches{0};
  std::mutex mutex;  // Guards the maps. Never held while a feed or the opener runs.
  std::map<int64_t, std::shared_ptr<Feed>> feeds;
  std::map<const void*, OpenPass> passes;  // By the address of their saved starts.
}& registry = *new Registry;

std::shared_ptr<Feed> FeedNumbered(int64_t number) {
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.feeds.find(number);
  if (found != registry.feeds.end()) return found->second;
  throw OpError{kFailedPrecondition, "this pass of a fastrec dataset has ended with an error"};
}

// It stays valid while the caller holds the saved start.
OpenPass* PassOf(Bytes saved_start) {
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.passes.find(saved_start.data);
  return found == registry.passes.end() ? nullptr : &found->second;
}

void ReleaseSavedStart(void* data, size_t, void*) {
  std::unique_lock lock(registry.mutex);
  const int64_t feed = registry.passes.extract(data).mapped().feed;
  lock.unlock();
  operator delete(data, kTensorAlignment);
  registry.opener->Close(feed);
}

OwnedTensor IssueSavedStart(const Call& call, const Opener::Opened& opened) {
  void* data = operator new(opened.saved_start.size(), kTensorAlignment);
  std::memcpy(data, opened.saved_start.data(), opened.saved_start.size());
  {
    const std::lock_guard lock(registry.mutex);
    registry.passes[data] = {opened.feed};
  }
  return call.Wrap(Type::kUint8, {std::ssize(opened.saved_start)}, data, ReleaseSavedStart);
}

// TensorFlow makes one for each branch, and keeps it over the epochs of a `repeat`.
struct AdvanceKernel {
  static void* Create(void* construction) {
    const Api& api = registry.api;
    const OwnedStatus status(api.NewStatus(), api.DeleteStatus);
    auto* kernel = new AdvanceKernel{++registry.branches};
    // The op's definition has made sure of both.
    api.OpKernelConstruction_GetAttrInt64(construction, "dataset", &kernel->dataset, status.get());
    api.OpKernelConstruction_GetAttrInt64(construction, "length", &kernel->length, status.get());
    return kernel;
  }

  void Run(Call& call) const {
    OwnedTensor saved_start = call.Input(0);
    int64_t steps = call.IntegerInput(1);
    const Bytes saved = call.BytesOf(saved_start);
    std::optional<int64_t> step;
    if (OpenPass* pass = PassOf(saved)) {
      step = Advance(*pass, steps);
    } else {
      // No batch yet: if that failed, the `scan` would not keep the new saved start.
      const Opener::Request request{dataset, branch, std::string(saved.text()), steps};
      saved_start = IssueSavedStart(call, registry.opener->Open(request));
    }
    const bool ready = step.has_value();
    const int64_t feed = step.value_or(kEnded);
    steps += feed != kEnded;
    call.Output(0, saved_start);
    call.OutputScalar(1, Type::kInt64, &steps);
    call.OutputScalar(2, Type::kBool, &ready);
    call.OutputScalar(3, Type::kInt64, &feed);
  }

  // The feed of the next step, if that is ready.
  std::optional<int64_t> Advance(OpenPass& pass, int64_t steps) const {
    try {
      if (!FeedNumbered(pass.feed)->Advance()) return std::nullopt;
      return pass.feed;
    } catch (const OpError& error) {
      // A dataset that ends short of its length fails for ever, on which `ignore_errors` would
      // spin. So a failed pass goes on to its length, with steps that fail.
      if (error.code == kOutOfRange) return pass.failed && steps < length ? kFailed : kEnded;
      pass.failed = true;
      throw;
    }
  }

  int64_t branch, dataset = 0, length = -1;
};

void RunUntilEnd(Call& call) {
  if (call.IntegerInput(0) == kEnded) throw OpError{kOutOfRange, "End of sequence"};
  call.Output(0, call.Input(0));
}

void RunNext(Call& call) {
  Batch batch = FeedNumbered(call.IntegerInput(0))->Take();
  if (std::ssize(batch.arrays) != call.outputs()) {
    throw OpError{kInternal, "the op's outputs are not those of the reader's schema"};
  }
  int index = 0;
  for (Array& array : batch.arrays) call.Output(index++, std::move(array));
}

template <class Work>
void Compute(KernelContext* context, Work work) {
  Call call(registry.api, context);
  try {
    work(call);
  } catch (const OpError& error) {
    call.Fail(error.code, error.message.c_str());
  } catch (const std::bad_alloc&) {
    call.Fail(kResourceExhausted, "fastrec ran out of memory");
  } catch (const std::exception& error) {
    call.Fail(kInternal, error.what());
  }
}

struct Op {
  const char* name;
  std::vector<const char*> inputs, outputs, attributes;
  void* (*create)(void* construction) = nullptr;
  void (*compute)(void* kernel, KernelContext*);
  void (*destroy)(void* kernel) = nullptr;
};

void Register(const Op& op) {
  const Api& api = registry.api;
  const OwnedStatus status(api.NewStatus(), api.DeleteStatus);
  OpBuilder* builder = api.NewOpDefinitionBuilder(op.name);
  for (const char* input : op.inputs) api.OpDefinitionBuilderAddInput(builder, input);
  for (const char* output : op.outputs) api.OpDefinitionBuilderAddOutput(builder, output);
  for (const char* attribute : op.attributes) api.OpDefinitionBuilderAddAttr(builder, attribute);
  api.OpDefinitionBuilderSetIsStateful(builder, true);
  api.OpDefinitionBuilderSetShapeInferenceFunction(builder,
                                                   api.ShapeInferenceContextSetUnknownShape);
  api.RegisterOpDefinition(builder, status.get());
  if (api.GetCode(status.get()) == kOk) {
    KernelBuilder* kernel = api.NewKernelBuilder(op.name, "CPU", op.create, op.compute, op.destroy);
    api.RegisterKernelBuilder(op.name, kernel, status.get());
  }
  if (api.GetCode(status.get()) != kOk) throw std::runtime_error(api.Message(status.get()));
}

}  // namespace

void RegisterOps(const std::vector<std::string>& libraries, std::unique_ptr<Opener> opener) {
  registry.api = Api::Find(libraries);
  registry.opener = std::move(opener);
  Register({
      .name = "FastrecAdvance",
      .inputs = {"saved_start: uint8", "steps: int64"},
      .outputs = {"next_saved_start: uint8", "next_steps: int64", "ready: bool", "feed: int64"},
      .attributes = {"dataset: int", "length: int"},
      .create = AdvanceKernel::Create,
      .compute =
          [](void* kernel, KernelContext* context) {
            Compute(context, [&](Call& call) { static_cast<AdvanceKernel*>(kernel)->Run(call); });
          },
      .destroy = [](void* kernel) { delete static_cast<AdvanceKernel*>(kernel); },
  });
  Register({
      .name = "FastrecUntilEnd",
      .inputs = {"feed: int64"},
      .outputs = {"same: int64"},
      .attributes = {},
      .compute = [](void*, KernelContext* context) { Compute(context, RunUntilEnd); },
  });
  Register({
      .name = "FastrecNext",
      .inputs = {"feed: int64"},
      .outputs = {"arrays: types"},
      .attributes = {"types: list(type) >= 1"},
      .compute = [](void*, KernelContext* context) { Compute(context, RunNext); },
  });
}

int64_t BranchesMade() { return registry.branches; }

void SetFeed(int64_t number, std::shared_ptr<Feed> feed) {
  const std::lock_guard lock(registry.mutex);
  // Destroying a feed may take the GIL. The swap leaves that until the lock is released.
  registry.feeds[number].swap(feed);
  if (!registry.feeds[number]) registry.feeds.erase(number);
}

}  // namespace fastrec::tensorflow
