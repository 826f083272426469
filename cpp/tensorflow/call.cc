#include "tensorflow/call.h"

namespace fastrec::tensorflow {

void Call::Check() const {
  const int code = api_.GetCode(status_.get());
  if (code != kOk) throw OpError{code, api_.Message(status_.get())};
}

OwnedTensor Call::Input(int index) {
  Tensor* input = nullptr;
  api_.GetInput(context_, index, &input, status_.get());
  Check();
  return {input, api_.DeleteTensor};
}

int64_t Call::IntegerInput(int index) {
  const OwnedTensor input = Input(index);
  const Bytes bytes = BytesOf(input);
  if (bytes.size != sizeof(int64_t)) throw OpError{kInternal, "an input is no scalar"};
  return Load<int64_t>(bytes.data);
}

Bytes Call::BytesOf(const OwnedTensor& tensor) const {
  const size_t size = api_.TensorByteSize(tensor.get());
  return {size == 0 ? nullptr : static_cast<const uint8_t*>(api_.TensorData(tensor.get())), size};
}

OwnedTensor Call::Wrap(Type type, const Shape& shape, void* data, Release release) const {
  Tensor* tensor =
      api_.NewTensor(static_cast<int>(type), shape.data(), static_cast<int>(shape.size()), data,
                     ElementsOf(shape) * SizeOf(type), release, nullptr);
  if (!tensor) throw OpError{kInternal, "TensorFlow refused an array"};
  return {tensor, api_.DeleteTensor};
}

OwnedTensor Call::Allocate(int index, Type type, const Shape& shape, size_t bytes) {
  OwnedTensor tensor(api_.AllocateOutput(context_, index, static_cast<int>(type), shape.data(),
                                         static_cast<int>(shape.size()), bytes, status_.get()),
                     api_.DeleteTensor);
  Check();
  return tensor;
}

void Call::Output(int index, const OwnedTensor& tensor) {
  api_.SetOutput(context_, index, tensor.get(), status_.get());
  Check();
}

void Call::Output(int index, Array&& array) {
  if (array.type != Type::kBytes) {
    const Release free = [](void* data, size_t, void*) { Buffer::Free(data); };
    return Output(index, Wrap(array.type, array.shape, array.buffer.Release(), free));
  }
  const size_t count = ElementsOf(array.shape);
  const OwnedTensor tensor = Allocate(index, array.type, array.shape, count * kStringSlotBytes);
  auto* slots = static_cast<char*>(api_.TensorData(tensor.get()));
  for (size_t i = 0; i < count; ++i) {
    const auto string = Load<Bytes>(array.buffer.data() + i * sizeof(Bytes)).text();
    if (string.empty()) continue;
    api_.StringCopy(slots + i * kStringSlotBytes, string.data(), string.size());
  }
}

void Call::OutputScalar(int index, Type type, const void* value) {
  const OwnedTensor tensor = Allocate(index, type, {}, SizeOf(type));
  std::memcpy(api_.TensorData(tensor.get()), value, SizeOf(type));
}

void Call::Fail(int code, const char* message) {
  api_.SetStatus(status_.get(), code, message);
  api_.OpKernelContext_Failure(context_, status_.get());
}

}  // namespace fastrec::tensorflow
