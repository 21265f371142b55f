#include "profiler/worker/cupti_symbols.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace lora::profiler::worker {
namespace {

constexpr char kAnyFunction[] = "cuptiActivityEnable";

void* Open(const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return library;
}

// The one that LibTorch has loaded, since a process can use only one; or else the toolkit's.
void* Cupti() {
  static void* const library = dlsym(RTLD_DEFAULT, kAnyFunction) != nullptr
                                   ? RTLD_DEFAULT
                                   : Open("libcupti.so." + std::to_string(CUDART_VERSION / 1000));
  return library;
}

// Its name has no version, and another release's would misread CUPTI's data.
void* PerfHost() {
  static void* const library = [] {
    Dl_info cupti{};
    const std::string path = dladdr(dlsym(Cupti(), kAnyFunction), &cupti) ? cupti.dli_fname : "";
    return Open(path.substr(0, path.rfind('/') + 1) + "libnvperf_host.so");
  }();
  return library;
}

}  // namespace

void* FindCuptiSymbol(const char* name) {
  void* function = dlsym(std::string(name).starts_with("NVPW") ? PerfHost() : Cupti(), name);
  if (function == nullptr) throw std::runtime_error(std::string("CUPTI lacks ") + name);
  return function;
}

void RequireCupti(int result, const char* action) {
  if (result == 0) return;
  const char* description = "an unknown error";
  using Describe = int (*)(int, const char**);
  reinterpret_cast<Describe>(FindCuptiSymbol("cuptiGetResultString"))(result, &description);
  throw std::runtime_error(std::string(action) + ": " + description);
}

}  // namespace lora::profiler::worker
