// A TensorProto either is refused or fills exactly the room that its shape says.
#include "proto/tensor_proto.h"
#include "support.h"

namespace fastrec {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Exact input({data, size});
  TensorProto::Recognise(input.bytes());
  try {
    const TensorProto tensor(input.bytes());
    const uint64_t count = ElementsOf(tensor.shape());
    if (count > 1 << 16) return 0;
    std::vector<uint8_t> zeros(count * SizeOf(tensor.type()), 0), ones(zeros.size(), 0xff);
    tensor.Decode(zeros.data());
    tensor.Decode(ones.data());
    CHECK(zeros == ones);
    for (size_t i = 0; tensor.type() == Type::kBytes && i < count; ++i) {
      const auto string = Load<Bytes>(&ones[i * sizeof(Bytes)]);
      CHECK(string.size == 0 ||
            (string.data >= input.bytes().data && string.end() <= input.bytes().end()));
    }
  } catch (const Mismatch&) {
  }
  return 0;
}

}  // namespace fastrec
