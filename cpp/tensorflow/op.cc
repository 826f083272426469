#include "tensorflow/op.h"

#include <map>
#include <mutex>
#include <stdexcept>

#include "tensorflow/c_api.h"

namespace fastrec::tensorflow {
namespace {

constexpr char kOpName[] = "FastrecNext";

Api api;
std::mutex feeds_mutex;
auto& feeds = *new std::map<int64_t, std::shared_ptr<Feed>>;  // Outlives TensorFlow's threads.

using OwnedStatus = std::unique_ptr<Status, decltype(Api::DeleteStatus)>;
using OwnedTensor = std::unique_ptr<Tensor, decltype(Api::DeleteTensor)>;

void Check(const Status* status) {
  if (api.GetCode(status) != kOk) throw OpError{api.GetCode(status), api.Message(status)};
}

std::shared_ptr<Feed> FeedFor(KernelContext* context, Status* status) {
  Tensor* input = nullptr;
  api.GetInput(context, 0, &input, status);
  Check(status);
  const OwnedTensor owned(input, api.DeleteTensor);
  if (api.TensorByteSize(input) != sizeof(int64_t)) throw OpError{kInternal, "feed is no scalar"};
  const std::lock_guard lock(feeds_mutex);
  const auto found = feeds.find(*static_cast<const int64_t*>(api.TensorData(input)));
  if (found == feeds.end()) throw OpError{kInternal, "this pass of a fastrec dataset is closed"};
  return found->second;
}

void Output(KernelContext* context, int index, Array& array, Status* status) {
  const int dtype = static_cast<int>(array.type), rank = static_cast<int>(array.shape.size());
  const size_t count = ElementsOf(array.shape);
  if (array.type != Type::kBytes) {
    const OwnedTensor tensor(
        api.NewTensor(
            dtype, array.shape.data(), rank, array.buffer.Release(), count * SizeOf(array.type),
            [](void* data, size_t, void*) { Buffer::Free(data); }, nullptr),
        api.DeleteTensor);
    if (!tensor) throw OpError{kInternal, "TensorFlow refused an array"};
    api.SetOutput(context, index, tensor.get(), status);
    return Check(status);
  }
  const OwnedTensor tensor(api.AllocateOutput(context, index, dtype, array.shape.data(), rank,
                                              count * kStringSlotBytes, status),
                           api.DeleteTensor);
  Check(status);
  auto* slots = static_cast<char*>(api.TensorData(tensor.get()));
  for (size_t i = 0; i < count; ++i) {
    const auto string = Load<Bytes>(array.buffer.data() + i * sizeof(Bytes)).text();
    if (!string.empty()) api.StringCopy(slots + i * kStringSlotBytes, string.data(), string.size());
  }
}

void Compute(void*, KernelContext* context) {
  const OwnedStatus status(api.NewStatus(), api.DeleteStatus);
  try {
    Batch batch = FeedFor(context, status.get())->Next();
    if (std::ssize(batch.arrays) != api.NumOutputs(context)) {
      throw OpError{kInternal, "the op's outputs are not those of the reader's schema"};
    }
    int index = 0;
    for (Array& array : batch.arrays) Output(context, index++, array, status.get());
    return;
  } catch (const OpError& error) {
    api.SetStatus(status.get(), error.code, error.message.c_str());
  } catch (const std::bad_alloc&) {
    api.SetStatus(status.get(), kResourceExhausted, "fastrec ran out of memory");
  } catch (const std::exception& error) {
    api.SetStatus(status.get(), kInternal, error.what());
  }
  api.OpKernelContext_Failure(context, status.get());
}

}  // namespace

void RegisterOp(const std::vector<std::string>& libraries) {
  api = Api::Find(libraries);
  const OwnedStatus status(api.NewStatus(), api.DeleteStatus);
  OpBuilder* op = api.NewOpDefinitionBuilder(kOpName);
  api.OpDefinitionBuilderAddInput(op, "feed: int64");
  api.OpDefinitionBuilderAddOutput(op, "arrays: types");
  api.OpDefinitionBuilderAddAttr(op, "types: list(type) >= 1");
  api.OpDefinitionBuilderSetIsStateful(op, true);
  api.OpDefinitionBuilderSetShapeInferenceFunction(op, api.ShapeInferenceContextSetUnknownShape);
  api.RegisterOpDefinition(op, status.get());
  if (api.GetCode(status.get()) == kOk) {
    KernelBuilder* kernel = api.NewKernelBuilder(kOpName, "CPU", nullptr, Compute, nullptr);
    api.RegisterKernelBuilder(kOpName, kernel, status.get());
  }
  if (api.GetCode(status.get()) != kOk) throw std::runtime_error(api.Message(status.get()));
}

void SetFeed(int64_t number, std::shared_ptr<Feed> feed) {
  const std::lock_guard lock(feeds_mutex);
  // Destroying a feed may take the GIL. The swap leaves that until the lock is released.
  feeds[number].swap(feed);
  if (!feeds[number]) feeds.erase(number);
}

}  // namespace fastrec::tensorflow
