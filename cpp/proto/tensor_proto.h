// TensorProto, as tf.io.serialize_tensor and tf.make_tensor_proto write it.
#pragma once

#include "proto/mismatch.h"
#include "proto/types.h"

namespace fastrec {

// Every way of being wrong throws a Mismatch.
class TensorProto {
 public:
  // Reads the type and the shape, and checks that the values suit them.
  explicit TensorProto(Bytes message);

  // Whether these bytes are beyond doubt a TensorProto, and not an array's memory.
  static bool Recognise(Bytes bytes);

  Type type() const { return type_; }
  const Shape& shape() const { return shape_; }

  // Writes ElementsOf(shape()) elements. Strings point into the message.
  void Decode(uint8_t* out) const;

 private:
  size_t DecodeTypedFields(uint8_t* out, size_t capacity) const;
  void DecodeStringContent(uint8_t* out, size_t count) const;

  Bytes message_, content_;
  Type type_{};
  Shape shape_;
};

}  // namespace fastrec
