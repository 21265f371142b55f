// A plain build's way to its kernels for sm_90a: the real NVRTC on a file's text, and a fake
// driver.

#include "emitter/runtime/nvrtc.h"

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "emitter/module.h"
#include "emitter/wrap.h"
#include "ir/problem/problem.h"
#include "test/support/programs.h"
#include "transforms/lowering/lower.h"
#include "transforms/registry.h"

namespace {

struct FakeGpu {
  int major = 9;
  bool built_for_sm90a = false;
  bool has_context = true;
  CUresult loading = CUDA_SUCCESS;
  std::vector<std::string> calls;
} fake_gpu;

CUresult FakeLoadData(CUlibrary*, const void* code, CUjit_option*, void**, unsigned,
                      CUlibraryOption*, void**, unsigned) {
  fake_gpu.calls.push_back("load " + std::string(static_cast<const char*>(code) + 1, 3));
  return fake_gpu.loading;
}

CUresult FakeGetKernel(CUkernel* kernel, CUlibrary, const char* name) {
  fake_gpu.calls.push_back(std::string("get ") + name);
  *kernel = reinterpret_cast<CUkernel>(&fake_gpu);
  return CUDA_SUCCESS;
}

CUresult FakeSetAttribute(CUfunction_attribute, int bytes, CUkernel, CUdevice) {
  fake_gpu.calls.push_back(absl::StrCat("allow ", bytes));
  return bytes <= 227 * 1024 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void NoteLaunch(const char* by, dim3 grid, unsigned threads, size_t bytes, void** arguments) {
  fake_gpu.calls.push_back(absl::StrCat(by, " ", grid.x, "x", grid.y, " ", threads, " ", bytes, " ",
                                        **static_cast<float**>(arguments[0]), " ",
                                        *static_cast<int*>(arguments[1])));
}

CUresult FakeLaunch(CUfunction, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned,
                    unsigned, unsigned bytes, CUstream, void** arguments, void**) {
  if (!fake_gpu.has_context) return CUDA_ERROR_INVALID_CONTEXT;
  NoteLaunch("driver", {x, y, z}, threads, bytes, arguments);
  return CUDA_SUCCESS;
}

cudaError_t FindFake(const char* name, void** found) {
  // The casts hold each fake to the signature of the real function.
  const std::map<std::string, void*> fakes = {
      {"cuLibraryLoadData",
       reinterpret_cast<void*>(static_cast<decltype(&cuLibraryLoadData)>(FakeLoadData))},
      {"cuLibraryGetKernel",
       reinterpret_cast<void*>(static_cast<decltype(&cuLibraryGetKernel)>(FakeGetKernel))},
      {"cuKernelSetAttribute",
       reinterpret_cast<void*>(static_cast<decltype(&cuKernelSetAttribute)>(FakeSetAttribute))},
      {"cuLaunchKernel",
       reinterpret_cast<void*>(static_cast<decltype(&cuLaunchKernel)>(FakeLaunch))}};
  *found = fakes.at(name);
  return cudaSuccess;
}

}  // namespace

// This test links no CUDA runtime.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** found, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** found, unsigned long long,
                                    cudaDriverEntryPointQueryResult*) {
#endif
  return FindFake(name, found);
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "the driver's words"; }
cudaError_t cudaGetDevice(int*) { return cudaSuccess; }
cudaError_t cudaSetDevice(int) {
  fake_gpu.has_context = true;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = fake_gpu.major;
  return cudaSuccess;
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  attributes->maxThreadsPerBlock = fake_gpu.built_for_sm90a ? 384 : 1;
  attributes->ptxVersion = 10 * fake_gpu.major;
  return cudaSuccess;
}
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }
cudaError_t cudaLaunchKernel(const void*, dim3 grid, dim3 block, void** arguments, size_t bytes,
                             cudaStream_t) {
  NoteLaunch("runtime", grid, block.x, bytes, arguments);
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace lora::runtime {
namespace {

using test::Must;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

void* NvrtcLibrary() { return dlopen(LORA_NVRTC, RTLD_NOW); }

const std::string& HopperFile() {
  static const std::string text = [] {
    const ir::Problem problem = ir::LoraProblem();
    const ir::Target hopper = Must(ir::FindTarget("sm_90a"));
    const std::string trace = R"(library(down) fuse(main) fuse(up)
        split_precision(main, b=k, interval=64, fallback=library)
        tile_blocks(main_fast, m=128, n=64) tile_warps(main_fast, m=16, n=64) tensor_cores(main_fast, rest=fma)
        tile_reduction(main_fast, k=64) tile_reduction(main_fast, product=up) stage_shared(main_fast, b=k)
        warp_groups(main_fast) stage_registers(main_fast, product=up) vectorize(main_fast)
        specialise(main_fast, stages=3))";
    const ir::Program scheduled =
        Must(transforms::Apply(problem.root, Must(transforms::ParseTrace(trace)), hopper));
    return Must(emitter::EmitModule(
        problem, {.plans = {{"hopper", "fp32", Must(transforms::Lower(scheduled, hopper))}}}));
  }();
  return text;
}

void EmptyKernel(float* /*data*/, int /*size*/) {}

class PlainBuild : public testing::Test {
 protected:
  void SetUp() override {
    if (NvrtcLibrary() == nullptr) GTEST_SKIP() << "this toolkit has no NVRTC";
    fake_gpu = {};
  }

  void Build(
      const std::string& text,
      void* (*find)(const char*) = [](const char* name) { return dlsym(NvrtcLibrary(), name); }) {
    text_ = text;
    const auto line_of = [&](const char* mark) {
      return 1 + static_cast<int>(std::count(text.begin(), text.begin() + text.find(mark), '\n'));
    };
    compiler_.emplace(
        text_.c_str(),
        Lines{line_of("kDeviceSupportBegin = __LINE__"), line_of("kDeviceSupportEnd = __LINE__")},
        find);
    compile_for_sm90a = [](KernelSource& source, int bytes) {
      return compiler_->Unmet(source, bytes);
    };
    kernel_.emplace(EmptyKernel, KernelSource{"main_fast_kernel",
                                              {line_of("_kernel_begin = __LINE__"),
                                               line_of("_kernel_end = __LINE__")}});
  }

  const char* Unmet(int shared_bytes) {
    const char* need = kernel_->Unmet(shared_bytes);
    return need == kCompiling ? kernel_->Unmet(shared_bytes) : need;
  }

  cudaError_t Launch() const {
    float element = 7;
    const int64_t size = 4096;  // As in a plan, it is wider than the parameter.
    return kernel_->Launch({3, 5}, 384, 1024, nullptr, &element, size);
  }

  static inline std::optional<RunTimeCompiler> compiler_;
  std::string text_;
  std::optional<Sm90aKernel<float*, int>> kernel_;
};

TEST_F(PlainBuild, CompilesAKernelOnceAndLaunchesThat) {
  Build(HopperFile());
  EXPECT_EQ(kernel_->Unmet(1024), kCompiling);
  EXPECT_THAT(fake_gpu.calls, IsEmpty());
  EXPECT_STREQ(kernel_->Unmet(1024), nullptr);
  EXPECT_STREQ(kernel_->Unmet(1 << 20), "more shared memory");
  EXPECT_EQ(Launch(), cudaSuccess);
  fake_gpu.has_context = false;
  EXPECT_EQ(Launch(), cudaSuccess);
  EXPECT_THAT(fake_gpu.calls,
              ElementsAre("load ELF", "get main_fast_kernel", "allow 1024", "allow 1048576",
                          "driver 3x5 384 1024 7 4096", "driver 3x5 384 1024 7 4096"));
}

TEST_F(PlainBuild, TakesAFileAsAnEditorOnWindowsSavesIt) {
  Build("\xef\xbb\xbf" + absl::StrReplaceAll(HopperFile(), {{"\n", "\r\n"}}));
  EXPECT_STREQ(Unmet(1024), nullptr);
}

TEST_F(PlainBuild, TakesAFileWithIncludesPutBeforeIt) {
  Build("#include <torch/types.h>\n#include <cuda.h>\n" + HopperFile());
  EXPECT_STREQ(Unmet(1024), nullptr);
}

TEST_F(PlainBuild, FindsAKernelWhoseNameMakesLinesWrap) {
  const std::string name = "the_projection_of_an_attention_block_kernel";
  Build(emitter::WrapCode(absl::StrReplaceAll(HopperFile(), {{"main_fast_kernel", name}})));
  EXPECT_STREQ(Unmet(1024), nullptr);
}

TEST_F(PlainBuild, IsNotNeededByABuildForSm90a) {
  fake_gpu.built_for_sm90a = true;
  Build(HopperFile());
  EXPECT_STREQ(Unmet(1024), nullptr);
  EXPECT_EQ(Launch(), cudaSuccess);
  EXPECT_THAT(fake_gpu.calls, ElementsAre("runtime 3x5 384 1024 7 4096"));
}

TEST_F(PlainBuild, CompilesNothingForAnotherGpu) {
  Build(HopperFile());
  for (const int major : {8, 10}) {
    fake_gpu.major = major;
    EXPECT_STREQ(Unmet(1024), "a Hopper GPU");
  }
  EXPECT_THAT(fake_gpu.calls, IsEmpty());
}

// The error lies in the part of the kernel that only sm_90a compiles.
TEST_F(PlainBuild, QuotesTheCompiler) {
  Build(absl::StrReplaceAll(HopperFile(), {{"wgmma_commit();", "unheard_of();"}}));
  EXPECT_THAT(Unmet(1024), HasSubstr("\"unheard_of\" is undefined)"));
}

TEST_F(PlainBuild, SaysWhatElseFailedAndDoesNotTryAgain) {
  Build(HopperFile(),
        [](const char*) -> void* { throw std::runtime_error("no such library\ntrace"); });
  EXPECT_STREQ(Unmet(1024), "NVRTC, or a build with TORCH_CUDA_ARCH_LIST=9.0a (no such library)");

  fake_gpu.loading = CUDA_ERROR_INVALID_IMAGE;
  Build(HopperFile());
  for (int call = 0; call < 2; ++call) EXPECT_THAT(Unmet(1024), HasSubstr("(the driver's words)"));
  EXPECT_THAT(fake_gpu.calls, ElementsAre("load ELF"));
}

}  // namespace
}  // namespace lora::runtime
