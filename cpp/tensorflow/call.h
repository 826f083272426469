// One call of a kernel: its inputs, its outputs and its failure.
#pragma once

#include "tensorflow/c_api.h"
#include "tensorflow/op.h"

namespace fastrec::tensorflow {

using OwnedStatus = std::unique_ptr<Status, decltype(Api::DeleteStatus)>;
using OwnedTensor = std::unique_ptr<Tensor, decltype(Api::DeleteTensor)>;

// All methods but Fail throw OpError.
class Call {
 public:
  using Release = void (*)(void* data, size_t bytes, void* argument);

  Call(const Api& api, KernelContext* context)
      : api_(api), context_(context), status_(api.NewStatus(), api.DeleteStatus) {}

  OwnedTensor Input(int index);
  int64_t IntegerInput(int index);
  Bytes BytesOf(const OwnedTensor& tensor) const;

  // Calls `release` when TensorFlow is done with the data, which is aligned as a Buffer is.
  OwnedTensor Wrap(Type type, const Shape& shape, void* data, Release release) const;

  void Output(int index, const OwnedTensor& tensor);
  void Output(int index, Array&& array);
  void OutputScalar(int index, Type type, const void* value);
  int outputs() const { return api_.NumOutputs(context_); }

  void Fail(int code, const char* message);

 private:
  OwnedTensor Allocate(int index, Type type, const Shape& shape, size_t bytes);
  void Check() const;

  const Api& api_;
  KernelContext* context_;
  OwnedStatus status_;
};

}  // namespace fastrec::tensorflow
