#include "tensorflow/c_api.h"

#include <dlfcn.h>

#include <stdexcept>

namespace fastrec::tensorflow {

Api Api::Find(const std::vector<std::string>& libraries) {
  std::vector<void*> loaded;  // Never closed: TensorFlow stays for the life of the process.
  for (const std::string& path : libraries) {
    if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD)) loaded.push_back(library);
  }
  auto find = [&](const char* name) {
    for (void* library : loaded) {
      if (void* function = dlsym(library, name)) return function;
    }
    throw std::runtime_error(std::string("TensorFlow's libraries do not export ") + name);
  };
  Api api;
#define FASTREC_FIND(result, name, ...) \
  api.name = reinterpret_cast<decltype(api.name)>(find("TF_" #name));
  FASTREC_TF_FUNCTIONS(FASTREC_FIND)
#undef FASTREC_FIND
  return api;
}

}  // namespace fastrec::tensorflow
