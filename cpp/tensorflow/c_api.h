// The part of TensorFlow's C API that the op uses, looked up in the running process, so that
// building fastrec needs no TensorFlow.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace fastrec::tensorflow {

struct Status;
struct Tensor;
struct OpBuilder;
struct KernelBuilder;
struct KernelContext;
struct ShapeContext;

// Status codes.
inline constexpr int kOk = 0, kCancelled = 1, kResourceExhausted = 8, kFailedPrecondition = 9,
                     kOutOfRange = 11, kInternal = 13;

inline constexpr size_t kStringSlotBytes = 24;  // sizeof(TF_TString)

// Each function is TF_ and its name here.
#define FASTREC_TF_FUNCTIONS(X)                                                                   \
  X(Status*, NewStatus, void)                                                                     \
  X(void, DeleteStatus, Status*)                                                                  \
  X(void, SetStatus, Status*, int code, const char* message)                                      \
  X(int, GetCode, const Status*)                                                                  \
  X(const char*, Message, const Status*)                                                          \
  X(OpBuilder*, NewOpDefinitionBuilder, const char* name)                                         \
  X(void, OpDefinitionBuilderAddInput, OpBuilder*, const char*)                                   \
  X(void, OpDefinitionBuilderAddOutput, OpBuilder*, const char*)                                  \
  X(void, OpDefinitionBuilderAddAttr, OpBuilder*, const char*)                                    \
  X(void, OpDefinitionBuilderSetIsStateful, OpBuilder*, bool)                                     \
  X(void, OpDefinitionBuilderSetShapeInferenceFunction, OpBuilder*,                               \
    void (*)(ShapeContext*, Status*))                                                             \
  X(void, ShapeInferenceContextSetUnknownShape, ShapeContext*, Status*)                           \
  X(void, RegisterOpDefinition, OpBuilder*, Status*)                                              \
  X(KernelBuilder*, NewKernelBuilder, const char* op, const char* device, void* (*create)(void*), \
    void (*compute)(void*, KernelContext*), void (*destroy)(void*))                               \
  X(void, RegisterKernelBuilder, const char* name, KernelBuilder*, Status*)                       \
  X(void, OpKernelConstruction_GetAttrInt64, void* construction, const char* name, int64_t*,      \
    Status*)                                                                                      \
  X(void, GetInput, KernelContext*, int index, Tensor**, Status*)                                 \
  X(int, NumOutputs, KernelContext*)                                                              \
  X(Tensor*, AllocateOutput, KernelContext*, int index, int dtype, const int64_t* dims, int rank, \
    size_t bytes, Status*)                                                                        \
  X(void, SetOutput, KernelContext*, int index, const Tensor*, Status*)                           \
  X(void, OpKernelContext_Failure, KernelContext*, Status*)                                       \
  X(Tensor*, NewTensor, int dtype, const int64_t* dims, int rank, void* data, size_t bytes,       \
    void (*release)(void* data, size_t bytes, void* argument), void* argument)                    \
  X(void*, TensorData, const Tensor*)                                                             \
  X(size_t, TensorByteSize, const Tensor*)                                                        \
  X(void, DeleteTensor, Tensor*)                                                                  \
  X(void, StringCopy, void* slot, const char* data, size_t size)

struct Api {
#define FASTREC_DECLARE(result, name, ...) result (*name)(__VA_ARGS__) = nullptr;
  FASTREC_TF_FUNCTIONS(FASTREC_DECLARE)
#undef FASTREC_DECLARE

  // Searches those of the libraries that are already loaded. Throws std::runtime_error.
  static Api Find(const std::vector<std::string>& libraries);
};

}  // namespace fastrec::tensorflow
