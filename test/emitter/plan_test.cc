// The CUDA text of one lowered program, and what nvcc makes of it.

#include "emitter/plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "emitter/module.h"
#include "ir/ops/operation.h"
#include "ir/problem/problem.h"
#include "ir/scalar.h"
#include "ir/walk.h"
#include "test/support/programs.h"
#include "transforms/lowering/lower.h"
#include "transforms/registry.h"

namespace lora::emitter {
namespace {

using test::FailsWith;
using test::Must;
using testing::HasSubstr;
using testing::Not;

constexpr char kSmallPlan[] = R"(program small v1 (m, k)
order main(m, k, 32)
assume main.chains == 1
input A[k, m]
input B[k, 32]
output Y[m, 32]
scratch AB[m, 32]
library main {
  matmul AB = A', B order main
}
kernel reverse warps 1 resident 2 {
  shared row[1, 32] at 0
  register value[1:1, 32:1 lane]
  for i < (m + 1) / 2 blocks {
    for t < 32 threads {
      for half < 2 {
        let line = i * 2 + half
        cp.async.b32(row[t], AB[line * 32 + t], line < m)
        cp.async.commit()
        cp.async.wait(0)
        barrier()
        if line < m {
          load(value[0], row[31 - t])
          store(Y[line * 32 + t], value[0])
        }
        barrier()
      }
    }
  }
}
)";

ir::Program Scheduled(const char* root, const std::string& trace) {
  return Must(transforms::Apply(Must(ir::Parse(root)), Must(transforms::ParseTrace(trace)),
                                Must(ir::FindTarget("sm_86"))));
}

TEST(Plan, PrintsKernelsTheirConditionsAndTheirLaunches) {
  EXPECT_EQ("\n" + Must(EmitPlan(Must(ir::Parse(kSmallPlan)), "small")), R"(
namespace small {

__global__ void __launch_bounds__(32, 2) reverse_kernel(float* __restrict__ Y, const float* __restrict__ AB, const int m) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ __align__(1024) char shared[];
  float* const row = reinterpret_cast<float*>(shared + 0);
  float value;

  const int i = blockIdx.x;
  const int t = threadIdx.x;
  // Y <- AB
  #pragma unroll 1
  for (int half = 0; half < 2; ++half) {
    const int line = i * 2 + half;
    cp_async_b32(&row[t], &AB[line * 32 + t], line < m);
    cp_async_commit();
    cp_async_wait<0>();
    __syncthreads();
    if (line < m) {
      value = row[31 - t];
      Y[line * 32 + t] = value;
    }
    __syncthreads();
  }
#endif
}

const char* Unmet(const lora::runtime::Call& call) {
  const lora::ir::Order& main = call.orders[0];
  if (!(main.chains == 1)) return "main.chains == 1";
  if (!lora::runtime::Prepare(reverse_kernel, 80, 128)) return "a build for sm_80 or later, and 128 bytes of shared memory";
  return nullptr;
}

cudaError_t Run(const lora::runtime::Call& call) {
  const int64_t m = call.sizes[0];
  const int64_t k = call.sizes[1];
  float* const A = call.buffers[0];
  float* const B = call.buffers[1];
  float* const Y = call.buffers[2];
  float* const AB = call.host->Allocate(m * 32);
  call.host->Gemm({AB, m, 32, 32, 1}, {A, m, k, 1, m}, {B, k, 32, 32, 1});
  reverse_kernel<<<dim3((m + 1) / 2), 32, 128, call.stream>>>(Y, AB, m);
  if (const cudaError_t error = cudaGetLastError()) return error;
  call.host->Release(AB);
  return cudaSuccess;
}

[[maybe_unused]] const lora::runtime::Plan kPlan = {Unmet, Run};

}  // namespace small
)");
}

TEST(Plan, TakesAKernelFromTheFirstPlanThatHasIt) {
  ir::Program program = Must(ir::Parse(kSmallPlan));
  KernelHomes homes;
  EXPECT_THAT(Must(EmitPlan(program, "first", &homes)), HasSubstr("__global__"));
  EXPECT_THAT(
      Must(EmitPlan(program, "second", &homes)),
      testing::AllOf(HasSubstr("using first::reverse_kernel;"), Not(HasSubstr("__global__"))));
  // The limit on a kernel's shared memory is set once for all who launch it.
  program.steps[1].buffers[0].layout = ir::Layout::RowMajor(2, 32);
  EXPECT_THAT(Must(EmitPlan(program, "third", &homes)), HasSubstr("__global__"));
}

TEST(Plan, DefinesOnlyWhatIsRead) {
  const std::string text = Must(EmitPlan(Must(ir::Parse(R"(program unread v1 (m, n)
    output Y[m, 1]
    kernel fill warps 1 {
      register value[1:1, 32:1 lane]
      for row < m blocks {
        for col < 1 blocks {
          for t < 32 threads {
            let first = t + n
            let second = first + col
            let at = row
            value[0] = 0
            atomic.max(Y[at], value[0])
          }
        }
      }
    })")),
                                         "unread"));
  EXPECT_THAT(text, HasSubstr(R"((float* __restrict__ Y) {
  float value;

  const int row = blockIdx.y;
  const int at = row;
  value = 0.0f;
)"));
}

TEST(Plan, SpellsAFormulaWithItsRoundingsAndInFp32) {
  const std::string text = Must(EmitPlan(Must(ir::Parse(R"(program formula v1 (m)
    output Y[m, 1]
    kernel fill warps 1 {
      register x[1, 2] bf16
      register y[1, 1]
      register count[1, 1] int
      for t < 32 threads {
        count[0] = uint(t + 1)
        y[0] = {
          let square = x[0] * x[1] + 0x1p-24
          select(square < float(m), fma(square, 2, y[0]), -inf)
        }
        x[1] = isnan(y[0])
      }
    })")),
                                         "formula"));
  EXPECT_THAT(text, HasSubstr(R"(
  count = t + 1;
  {
    const float square = __fadd_rn(float(x[0]) * float(x[1]), 0x1p-24f);
    y = square < float(m) ? fmaf(square, 2.0f, y) : -INFINITY;
  }
  x[1] = float(isnan(y));
)"));
}

TEST(Plan, SupportsEachCalledInstructionOnce) {
  const ir::Program program = Must(ir::Parse(kSmallPlan));
  const std::string support = EmitSupport(std::vector{program});
  EXPECT_THAT(support, HasSubstr("cp.async.ca.shared.global"));
  EXPECT_THAT(support, Not(HasSubstr("mma.sync")));
  EXPECT_EQ(EmitSupport(std::vector{program, program}), support);
}

TEST(Plan, RefusesWhatIsNotLowered) {
  EXPECT_THAT(EmitPlan(Scheduled(test::kPlainGemm, "tile_blocks(main)"), "plan"),
              FailsWith("the kernel `main` is not lowered"));
}

struct Candidate {
  std::string name;
  const char* root;
  std::string trace;
};

void PrintTo(const Candidate& candidate, std::ostream* out) { *out << candidate.name; }

// CUDA 13 dropped sm_52, and sm_75 is its oldest without asynchronous copies and TF32.
constexpr int kOldestArch = LORA_CUDA_MAJOR < 13 ? 52 : 75;

// The lines that are too long, everything that nvcc prints, and its exit status unless that is 0.
std::string Complaints(const std::string& name, const std::string& text,
                       const std::vector<int>& archs, const char* flags = "") {
  const std::filesystem::path source = absl::StrCat(LORA_BINARY_DIR "/", name, ".cu");
  std::ofstream(source) << text;
  std::string command = absl::StrCat("'" LORA_NVCC "' -std=c++17 -Wno-deprecated-gpu-targets ",
                                     "-Xcompiler=-Wall,-Wextra -c '", source.string(), "' -o '",
                                     source.string(), ".o' ", flags);
  for (const int arch : archs) {
    absl::StrAppend(&command, " -gencode=arch=compute_", arch, ",code=sm_", arch);
  }
  FILE* pipe = popen((command + " 2>&1").c_str(), "r");
  if (pipe == nullptr) return "cannot run " + command;
  std::string output;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    if (line.size() > 160) absl::StrAppend(&output, line, "\n");
  }
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) output += static_cast<char>(c);
  if (const int status = pclose(pipe)) absl::StrAppend(&output, "exit status ", status);
  return output;
}

class PlanOfAnotherRoot : public testing::TestWithParam<Candidate> {};

TEST_P(PlanOfAnotherRoot, CompilesWithoutWarnings) {
  const auto& [name, root, trace] = GetParam();
  const ir::Program lowered =
      Must(transforms::Lower(Scheduled(root, trace), Must(ir::FindTarget("sm_86"))));
  EXPECT_EQ(Complaints(name, Must(EmitCandidate(lowered)), {kOldestArch, 86, 90}), "");
}

INSTANTIATE_TEST_SUITE_P(Nvcc, PlanOfAnotherRoot,
                         testing::Values(Candidate{"ProductOnTensorCores", test::kPlainGemm, R"(
            tile_blocks(main, m=64, n=64) walk_blocks(main) tile_warps(main, m=32, n=32)
            tensor_cores(main) split_chains(main, total=shared, seams=yes) tile_reduction(main)
            stage_shared(main) stage_registers(main) vectorize(main) swizzle(main, a=4, b=8)
            pipeline(main, stages=3) prefetch(main) peel_edges(main) unroll(main))"},
                                         Candidate{"BiasAndGelu", test::kBiasAndGelu, R"(
            fuse(main) fuse(main) tile_blocks(main, m=64, n=64) tile_warps(main, m=32, n=32)
            tile_threads(main, m=4, n=8) tile_reduction(main) stage_registers(main) vectorize(main))"},
                                         Candidate{"RowSoftmax", test::kRowSoftmax, ""},
                                         Candidate{"ChainOfThree", test::kChainOfThree, R"(
            tile_blocks(first, m=32, n=32) tile_warps(first, m=32, n=32)
            tile_threads(first, m=8, n=4) tile_reduction(first) stage_registers(first)
            tile_blocks(third, m=32, n=32) tile_warps(third, m=16, n=16)
            tensor_cores(third, rounding=away) split_chains(third, total=registers)
            tile_reduction(third) stage_shared(third) stage_registers(third))"},
                                         Candidate{"TransposedWithBias", test::kTransposedWithBias,
                                                   R"(
            fuse(main) tile_blocks(main, m=64, n=64) tile_warps(main, m=32, n=32)
            tile_threads(main, m=4, n=8) split_chains(main) tile_reduction(main, k=8)
            stage_shared(main, a=m) stage_registers(main) vectorize(main)
            pipeline(main, copies=registers) unroll(main, factor=4) occupy(main))"}),
                         testing::PrintToStringParamName());

TEST(EveryOperation, CompilesWithoutWarnings) {
  ir::Program program =
      Must(ir::Parse("program all v1 (m, n)\ninput X[m, n] f16\noutput Y[m, n] bf16\n"));
  const ir::View x = WholeView(program.inputs[0]);
  const std::array<ir::Scalar, 3> of_type = {x, Bits(x), x < 1};
  program.steps = {{.name = "all"}};
  for (const ir::Operation& row : ir::Operations()) {
    std::vector<ir::Scalar> operands;
    operands.reserve(row.operands.size());
    for (const ir::ScalarType type : row.operands)
      operands.push_back(of_type[static_cast<int>(type)]);
    program.steps[0].body.push_back(MapOf(WholeView(program.outputs[0]), {row, operands}));
  }
  const ir::Program lowered = Must(transforms::Lower(program, Must(ir::FindTarget("sm_86"))));
  EXPECT_EQ(Complaints("operations", Must(EmitCandidate(lowered)), {kOldestArch, 86, 90}), "");
}

class SplitPlan : public testing::TestWithParam<std::string> {};

// Also for a GPU without tensor cores, since one file is built for whichever is there.
TEST_P(SplitPlan, CompilesWithoutWarnings) {
  std::string trace = "split_precision(main, form=" + GetParam() + ") predict(main)";
  for (const char* step : {"main_fast", "main"}) {
    trace += absl::Substitute(" tile_blocks($0, m=32, n=32) tile_warps($0, m=16, n=32)", step);
  }
  trace += GetParam() == "f16" ? " tensor_cores(main)" : " tile_threads(main, m=4, n=4)";
  trace += R"(
      tile_reduction(main, k=8) stage_shared(main) stage_registers(main)
      tensor_cores(main_fast) tile_reduction(main_fast, k=32) stage_shared(main_fast)
      stage_registers(main_fast) vectorize(main_fast) load_matrices(main_fast) pipeline(main_fast))";
  const ir::Program lowered =
      Must(transforms::Lower(Scheduled(test::kPlainGemm, trace), Must(ir::FindTarget("sm_86"))));
  EXPECT_EQ(Complaints("split_" + GetParam(), Must(EmitCandidate(lowered)), {kOldestArch, 86}), "");
}

TEST(Plan, QueuesTheSecondStreamsWorkAfterTheFirstKernelBesideIt) {
  const std::string trace = R"(library(down) fuse(main) fuse(up) pack_operands(main)
      tile_blocks(main, m=32, n=32) tile_warps(main, m=16, n=32) tile_threads(main, m=4, n=4)
      tile_reduction(main) tile_reduction(main, product=up) stage_registers(main)
      stage_registers(main, product=up) overlap(down))";
  const ir::Target target = Must(ir::FindTarget("sm_86"));
  const ir::Program scheduled =
      Must(transforms::Apply(ir::LoraProblem().root, Must(transforms::ParseTrace(trace)), target));
  EXPECT_THAT(Must(EmitPlan(Must(transforms::Lower(scheduled, target)), "plan")),
              testing::ContainsRegex("Fork.*_a_kernel<<<.*Branch.*Gemm.*EndBranch.*"
                                     "_b_kernel<<<.*Join.*main_kernel<<<"));
}

TEST(RepairPlan, CompilesWithoutWarnings) {
  std::string trace = "split_precision(main, b=k) repair(main)";
  for (const char* step : {"main_fast", "main"}) {
    trace += absl::Substitute(" tile_blocks($0, m=32, n=32) tile_warps($0, m=16, n=32)", step);
  }
  // The exact step's total is global, and must not take a name that the others have used.
  trace += R"(
      tensor_cores(main_fast) split_chains(main_fast, total=shared)
      tile_reduction(main_fast, k=32) stage_registers(main_fast)
      tile_blocks(main_repair, m=256, n=64) deal_columns(main_repair)
      split_chains(main_repair, total=registers) tile_reduction(main_repair, k=32)
      stage_shared(main_repair) vectorize(main_repair) stagger(main_repair)
      tile_threads(main, m=4, n=4) split_chains(main) tile_reduction(main) stage_registers(main))";
  const ir::Program lowered =
      Must(transforms::Lower(Scheduled(test::kPlainGemm, trace), Must(ir::FindTarget("sm_86"))));
  EXPECT_EQ(Complaints("repair", Must(EmitCandidate(lowered)), {kOldestArch, 86}), "");
}

TEST(RepairPlan, ForTensorCoresCompilesWithoutWarnings) {
  const std::string trace =
      R"(split_precision(main, form=f16_drift) repair(main, slots=64, operands=packed)
      tile_blocks(main, m=32, n=32) tile_warps(main, m=16, n=32) tensor_cores(main)
      tile_reduction(main) stage_registers(main)
      tile_blocks(main_fast, m=32, n=32) tile_warps(main_fast, m=16, n=32) tensor_cores(main_fast)
      tile_reduction(main_fast) stage_registers(main_fast)
      tile_blocks(main_repair, m=256, n=128) deal_panels(main_repair) tensor_cores(main_repair)
      tile_reduction(main_repair) stage_shared(main_repair) vectorize(main_repair))";
  const ir::Program lowered =
      Must(transforms::Lower(Scheduled(test::kPlainGemm, trace), Must(ir::FindTarget("sm_86"))));
  EXPECT_EQ(Complaints("panels", Must(EmitCandidate(lowered)), {86}), "");
}

TEST(HopperPlan, HasABodyOnlyForSm90aAndSaysSo) {
  const std::string trace = R"(split_precision(main, b=k, interval=64) repair(main)
      tile_blocks(main, m=32, n=32) tile_warps(main, m=16, n=32)
      tile_blocks(main_fast) walk_blocks(main_fast) tile_warps(main_fast, m=16, n=128)
      tensor_cores(main_fast) tile_reduction(main_fast, k=64) stage_shared(main_fast, b=k)
      warp_groups(main_fast) vectorize(main_fast) specialise(main_fast, stages=3) persist(main_fast)
      tile_blocks(main_repair, m=256, n=128) deal_columns(main_repair)
      tile_reduction(main_repair, k=32) stage_shared(main_repair) vectorize(main_repair)
      stagger(main_repair) specialise(main_repair, stages=3, copies=async)
      tile_threads(main, m=4, n=4) tile_reduction(main) stage_registers(main))";
  const ir::Target hopper = Must(ir::FindTarget("sm_90a"));
  const ir::Program scheduled = Must(transforms::Apply(
      Must(ir::Parse(test::kPlainGemm)), Must(transforms::ParseTrace(trace)), hopper));
  const std::string text = Must(EmitCandidate(Must(transforms::Lower(scheduled, hopper))));
  EXPECT_THAT(text, HasSubstr("= main_fast_kernel_sm90a.Unmet("));
  EXPECT_THAT(
      text,
      testing::ContainsRegex(
          "main_fast_kernel.*// Producer: .*tma_load.*// Consumers: .*for \\(int wave.*"
          "// Main loop\\.\n +#pragma unroll 1\n +for \\(int kt.*wgmma_commit.*// Epilogue\\..*"
          "main_repair_kernel.*// Producers: .*cp_async.*// Consumers: .*// Main loop.*// "
          "Epilogue"));
  EXPECT_EQ(
      Complaints("hopper", text, {kOldestArch, 86, 90}, "-gencode=arch=compute_90a,code=sm_90a"),
      "");
}

INSTANTIATE_TEST_SUITE_P(Nvcc, SplitPlan, testing::Values("f16x3", "i8x6", "tf32x3", "f16"),
                         [](const auto& form) { return form.param; });

}  // namespace
}  // namespace lora::emitter
