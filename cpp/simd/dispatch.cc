#include <cstdlib>
#include <stdexcept>
#include <string>

#include "simd/kernels.h"

namespace fastrec {
namespace {

const Kernels& Choose() {
  const char* wanted = std::getenv("FASTREC_KERNELS");
  if (!wanted || !*wanted) return *SupportedKernels().front();
  std::string names;
  for (const Kernels* kernels : SupportedKernels()) {
    if (std::string_view(wanted) == kernels->name) return *kernels;
    names += std::string(names.empty() ? "" : ", ") + kernels->name;
  }
  throw std::invalid_argument("FASTREC_KERNELS must be one of these on this CPU: " + names);
}

}  // namespace

const std::vector<const Kernels*>& SupportedKernels() {
  static const auto supported = [] {
    std::vector all{Avx512Kernels(), Avx2Kernels(), Sse42Kernels(), NeonKernels(),
                    PortableKernels()};
    std::erase(all, nullptr);
    return all;
  }();
  return supported;
}

const Kernels& ActiveKernels() {
  static const Kernels& active = Choose();
  return active;
}

bool IsHeldBack(std::string_view name) {
  const auto& all = SupportedKernels();
  return std::ranges::find(all, name, &Kernels::name) < std::ranges::find(all, &ActiveKernels());
}

}  // namespace fastrec
