// Compiles kernels for sm_90a from the file's own text. Left to itself, `load()` builds for plain
// sm_90, which has no `wgmma`.

#ifndef EMITTER_RUNTIME_NVRTC_H_
#define EMITTER_RUNTIME_NVRTC_H_

#include <array>
#include <cstddef>
#include <exception>
#include <future>
#include <map>
#include <mutex>
#include <sstream>
#include <stdexcept>
#include <string>

#include "emitter/runtime/dispatch.h"
#include "emitter/runtime/hopper.h"

namespace lora::runtime {

class RunTimeCompiler {
 public:
  // `find` gives the address of one of NVRTC's functions, or throws. All kernels need the
  // `support`.
  RunTimeCompiler(const char* text, Lines support, void* (*find)(const char* name))
      : text_(text), support_(support), find_(find) {}

  // Null once `source.compiled` can run on the current device. No kernel is compiled twice, and the
  // first call only starts that.
  const char* Unmet(KernelSource& source, int shared_bytes) {
    int device = 0;
    int major = 0;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
    if (major != 9) return "a Hopper GPU";

    const std::lock_guard<std::mutex> lock(mutex_);
    const auto [entry, is_new] = jobs_.try_emplace(&source);
    auto& [cubin, failure] = entry->second;
    if (is_new) {
      // Where no thread can start, the next call compiles.
      cubin = std::async(std::launch::async | std::launch::deferred,
                         [this, source] { return Compile(source); });
      return kCompiling;
    }
    if (cubin.valid()) {
      try {
        source.compiled = Load(cubin.get(), source.name);
      } catch (const std::exception& error) {
        const std::string what = error.what();
        failure = "NVRTC, or a build with TORCH_CUDA_ARCH_LIST=9.0a (" +
                  what.substr(0, what.find('\n')) + ")";
      }
    }
    if (!failure.empty()) return failure.c_str();
    const cudaError_t error =
        LORA_DRIVER(cuKernelSetAttribute, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    shared_bytes, source.compiled, device);
    return error == cudaSuccess ? nullptr : "more shared memory";
  }

 private:
  struct Job {
    std::future<std::string> cubin;  // Until it is loaded.
    std::string failure;
  };

  std::string TextOf(Lines lines) const {
    std::istringstream file(text_);
    std::string text = "#line " + std::to_string(lines.before + 1) + "\n";
    std::string line;
    for (int number = 1; number < lines.after && std::getline(file, line); ++number) {
      if (number > lines.before) text += line + "\n";
    }
    return text;
  }

  // Not every toolkit has nvrtc.h, so the arguments must have the parameters' very types.
  template <typename... Parameters>
  int Call(const char* name, Parameters... arguments) const {
    return reinterpret_cast<int (*)(Parameters...)>(find_(name))(arguments...);
  }

  std::string Compile(const KernelSource& source) const {
    const std::string prelude =
        "#define INFINITY __uint_as_float(0x7f800000)\n"
        "#define LORA_SM_90A_THREADS(threads) (threads)\n"
        "#define LORA_GRID_CONSTANT __grid_constant__\n"
        "struct alignas(" +
        std::to_string(alignof(CUtensorMap)) + ") CUtensorMap { char bytes[" +
        std::to_string(sizeof(CUtensorMap)) + "]; };\n";
    const std::string text =
        prelude + TextOf(support_) + "extern \"C\" {\n" + TextOf(source.lines) + "}\n";
    const std::array headers = {"cstdint", "cuda_runtime.h"};
    const std::array contents = {"using int64_t = long; using uint64_t = unsigned long;", ""};
    const std::array options = {"--gpu-architecture=sm_90a", "--std=c++17",
                                "--device-as-default-execution-space", "-w"};

    void* program = nullptr;
    Call("nvrtcCreateProgram", &program, text.c_str(), source.name, int{headers.size()},
         contents.data(), headers.data());
    const bool failed =
        Call("nvrtcCompileProgram", program, int{options.size()}, options.data()) != 0;
    size_t size = 0;
    Call(failed ? "nvrtcGetProgramLogSize" : "nvrtcGetCUBINSize", program, &size);
    std::string output(size, '\0');
    Call(failed ? "nvrtcGetProgramLog" : "nvrtcGetCUBIN", program, output.data());
    Call("nvrtcDestroyProgram", &program);
    if (failed) throw std::runtime_error(output);
    return output;
  }

  // A library serves every device, and is never unloaded.
  static CUkernel Load(const std::string& cubin, const char* name) {
    CUlibrary library = nullptr;
    CUkernel kernel = nullptr;
    cudaError_t error = LORA_DRIVER(cuLibraryLoadData, &library, cubin.data(), nullptr, nullptr, 0,
                                    nullptr, nullptr, 0);
    if (error == cudaSuccess) error = LORA_DRIVER(cuLibraryGetKernel, &kernel, library, name);
    if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
    return kernel;
  }

  const char* const text_;
  const Lines support_;
  void* (*const find_)(const char* name);
  std::mutex mutex_;
  std::map<const KernelSource*, Job> jobs_;
};

}  // namespace lora::runtime

#endif  // EMITTER_RUNTIME_NVRTC_H_
