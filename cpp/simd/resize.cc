#include "simd/resize.h"

#include "simd/kernels.h"

namespace fastrec {

const ResizeKernels* PortableResizeKernels() {
  static constexpr ResizeKernels kKernels{"portable", ResizeRowsPortably<uint8_t>,
                                          BlendRowsPortably<uint8_t>};
  return &kKernels;
}

const std::vector<const ResizeKernels*>& SupportedResizeKernels() {
  static const auto supported = [] {
    std::vector all{Avx2ResizeKernels(), NeonResizeKernels(), PortableResizeKernels()};
    std::erase(all, nullptr);
    return all;
  }();
  return supported;
}

const ResizeKernels& ActiveResizeKernels() {
  static const ResizeKernels& active = FastestAllowed(SupportedResizeKernels());
  return active;
}

}  // namespace fastrec
