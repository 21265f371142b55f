// The real worker, on CPU tensors and on a GPU. Starting it takes seconds, so tests are few and
// long.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "emitter/embedded.h"
#include "emitter/module.h"
#include "ir/library/call.h"
#include "ir/ops/operation.h"
#include "ir/problem/file.h"
#include "ir/problem/layer.h"
#include "ir/scalar.h"
#include "ir/walk.h"
#include "profiler/compile/compiler.h"
#include "profiler/gpu/worker_client.h"
#include "profiler/request.h"
#include "test/profiler/scratch.h"
#include "test/profiler/worker/defects.h"
#include "test/support/status.h"

namespace lora::profiler {
namespace {

using test::Must;
using testing::HasSubstr;

enum Device { kCpu, kGpu };

class WorkerTest : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(test::RealWorker())) GTEST_SKIP() << "no worker: it needs PyTorch";
    WorkerOptions options{
        {test::RealWorker()}, Must(folder_->Subfolder("worker")), absl::Seconds(3)};
    if (GetParam() == kCpu) options.arguments.emplace_back("--cpu");
    if (GetParam() == kGpu) gpu_lock_ = test::LockGpu();
    auto worker = WorkerClient::Start(options);
    if (testing::Value(worker, test::FailsWith("there is no usable GPU"))) {
      GTEST_SKIP() << worker.status().message();
    }
    worker_ = Must(std::move(worker));

    const int arch = GetParam() == kGpu ? worker_->hello().arch : 86;
    compiler_ = Must(Compiler::Create(*folder_, {.arch = arch}));
    UsePlan(
        absl::StrCat(emitter::kDeviceText, emitter::kCoreText,
                     "constexpr bool kOnGpu = ", GetParam() == kGpu ? 1 : 0, ";\n",
                     test::ReadFile(LORA_SOURCE_DIR "/test/profiler/worker/defects.h"),
                     test::ReadFile(LORA_SOURCE_DIR "/test/profiler/worker/defective_plan.cu")));
  }

  void UsePlan(const std::string& text) {
    const Compiled compiled = Must(compiler_->Compile(text));
    ASSERT_FALSE(compiled.failure) << compiled.failure->detail;
    plan_ = compiled.binary;
  }

  protocol::Request RequestAt(std::vector<int64_t> d, MathMode mode = MathMode::kFp32) const {
    protocol::Request request = Must(MakeRequest(problem_, {mode, std::move(d)}));
    request.plans = {plan_};
    return request;
  }

  Result Try(const protocol::Request& request) { return Must(worker_->Ask(request)).results.at(0); }

  // The verdict and the detail.
  std::string Outcome(Defect defect) {
    const Result result = Try(RequestAt({defect}));
    return ToString(result.verdict) + " " + result.detail;
  }

  Descriptor gpu_lock_;
  ir::Problem problem_ = ir::LoraProblem();
  const test::Scratch scratch_;
  const std::unique_ptr<WorkFolder> folder_ = Must(WorkFolder::Create(scratch_.path()));
  std::unique_ptr<WorkerClient> worker_;
  std::unique_ptr<Compiler> compiler_;
  std::string plan_;
};

TEST_P(WorkerTest, NamesEachDefectAndThenPassesAGoodPlan) {
  EXPECT_EQ(Outcome(kWritesNothing),
            "wrong d = 41, unit: 1681 of 1681 elements were never written");
  EXPECT_EQ(Outcome(kSpoilsOneElement),
            "wrong d = 42, unit: 1 of 1764 elements fail allclose, by up to 1");
  EXPECT_THAT(Outcome(kReadsFreshScratch), HasSubstr("wrong d = 45, unit: 1 of 2025 elements"));
  EXPECT_EQ(Outcome(kOverrunsOutput), "out_of_bounds d = 46, unit: wrote past the end of Y");
  EXPECT_EQ(Outcome(kUnderrunsScratch),
            "out_of_bounds d = 47, unit: wrote before scratch buffer 0");
  EXPECT_EQ(Outcome(kChangesInput), "out_of_bounds d = 48, unit: changed the input W");
  EXPECT_EQ(Outcome(kDeclines), "refused d = 51: unmet: m is even");
  EXPECT_THAT(Outcome(kHoardsScratch), HasSubstr("refused d = 52, unit: its scratch memory of"));
  EXPECT_THAT(Outcome(kReadsReleasedScratch), HasSubstr("wrong d = 53, unit: 2809 of 2809"));
  EXPECT_EQ(Outcome(kOverrunsReleasedScratch),
            "out_of_bounds d = 54, unit: wrote past the end of scratch buffer 2");
  EXPECT_THAT(Outcome(kFaults), testing::StartsWith("fault "));
  EXPECT_EQ(Outcome(kHangs), "timeout no answer within 3s");
  EXPECT_EQ(Outcome(kNoDefect), "passed ");

  EXPECT_TRUE(Try(RequestAt({kNoDefect})).bit_identical);
  const Result close = Try(RequestAt({kNoDefect, kMovesOneUlp}));
  EXPECT_EQ(close.verdict, Verdict::kPassed);
  EXPECT_FALSE(close.bit_identical);
  protocol::Request strict = RequestAt({kMovesOneUlp});
  strict.rtol = 0;
  EXPECT_EQ(Try(strict).verdict, Verdict::kPassed);
  strict.atol = 0;
  EXPECT_EQ(Try(strict).verdict, Verdict::kWrong);

  // On inputs scaled by 1e-4, the whole result lies within atol. This family comes last, unchecked
  // unless all are.
  const ir::Draw zero{.variance_divisor = int64_t{1} << 62};
  const ir::Draw tiny{.variance_divisor = 100'000'000};
  const ir::Family negligible{"negligible", {tiny, tiny, zero, zero}};
  problem_.families = {negligible, negligible, {"tiny", {tiny, tiny, tiny, tiny}}};
  EXPECT_THAT(Outcome(kDropsLowRankTerm), HasSubstr("wrong d = 44, tiny: the relative error is"));
  EXPECT_EQ(Outcome(kNoDefect), "passed ");
}

TEST_P(WorkerTest, HoldsALayerToTheReferencesError) {
  for (const ir::ElementType type : {ir::ElementType::kF32, ir::ElementType::kBf16}) {
    ir::Layer layer{
        .in_features = 72, .out_features = 40, .rank = 8, .scale = 0.3, .bias = true, .type = type};
    layer.transposed = type == ir::ElementType::kF32;
    problem_ = ir::LayerProblem(layer);
    UsePlan(Must(emitter::EmitBaseline(problem_)));
    const Result right = Try(RequestAt({33}));
    EXPECT_EQ(right.verdict, Verdict::kPassed) << right.detail;
    EXPECT_EQ(right.timings.size(), 1);

    layer.scale *= ir::Is16Bit(type) ? 1.01 : 1.000002;
    UsePlan(Must(emitter::EmitBaseline(ir::LayerProblem(layer))));
    EXPECT_THAT(Try(RequestAt({33})).detail, HasSubstr("times the reference's"));
  }
}

TEST_P(WorkerTest, BoundsTheNormOfErrorsWhoseSquaresLeaveFloat32) {
  for (const float scale : {0x1p90f, 0x1p-90f}) {
    ir::Layer layer{.in_features = 72,
                    .out_features = 40,
                    .rank = 8,
                    .scale = scale,
                    .type = ir::ElementType::kBf16};
    problem_ = ir::LayerProblem(layer);
    layer.scale *= 1.01;
    UsePlan(Must(emitter::EmitBaseline(ir::LayerProblem(layer))));
    EXPECT_THAT(Try(RequestAt({33})).detail, testing::ContainsRegex("the error is [0-9.]+ times"))
        << scale;
  }
}

TEST_P(WorkerTest, SaysThatNoErrorCanBeJudgedWhereTheReferenceOverflows) {
  ir::Layer layer{.in_features = 72,
                  .out_features = 40,
                  .rank = 8,
                  .scale = 1e30,
                  .type = ir::ElementType::kF16};
  problem_ = ir::LayerProblem(layer);
  layer.scale = 1;
  UsePlan(Must(emitter::EmitBaseline(ir::LayerProblem(layer))));
  EXPECT_THAT(Try(RequestAt({33})).detail, HasSubstr("the reference's own result is not finite"));
}

TEST_P(WorkerTest, JudgesAMapWhoseOperationsWouldOverflowIn16Bits) {
  const std::string text = R"(program softplus v1 (m, n, k)
    order main(m, k, n)
    input X[m, k] f16
    input W[k, n] f16
    output Y[m, n] f16
    scratch XW[m, n] f16
    step main {
      matmul XW = X, W order main
    }
    step activation {
      map Y = log1p(exp(XW))
    }
    problem {
      sizes m = d, n = 24, k = 128
      d from 33 to 33 quoted 33
      gemm main
      inputs positive: X uniform, W uniform
      accept error 1.5 free main
    }
  )";
  problem_ = Must(ir::ParseProblem(text, "softplus"));
  const auto outcome_of = [&](const std::string& formula) {
    const std::string plan = absl::StrReplaceAll(text, {{"log1p(exp(XW))", formula}});
    UsePlan(Must(emitter::EmitCandidate(Must(ir::ParseProblem(plan, "plan")).root)));
    return Try(RequestAt({33}));
  };
  const Result right = outcome_of("max(XW, 0)");  // The sums are near 32.
  EXPECT_EQ(right.verdict, Verdict::kPassed) << right.detail;
  EXPECT_THAT(outcome_of("XW * 1.01").detail, HasSubstr("times the reference's"));
}

TEST_P(WorkerTest, ChecksEveryOutputOfAProblemFromAFile) {
  const std::string text = R"(program many v1 (m, n, k)
    order main(m, k, n)
    input X[m, k]
    input W[n, k]
    input bias[m:0, n:1]
    input gate[m:1, n:0]
    input alpha[m:0, n:0]
    output Y[m, n]
    output top[m:1, n:0]
    output mean[m:0, n:1]
    scratch XW[m, n]
    step main {
      matmul XW = X, W' order main
    }
    step gated {
      map Y = select(XW + bias < gate, -inf, alpha * XW + bias)
    }
    step row_max {
      reduce max top = max(Y, 0)
    }
    step column_mean {
      reduce add mean = XW / float(m)
    }
    problem {
      sizes m = d, n = 24, k = 40
      d from 33 to 33 quoted 33
      gemm main
      inputs unit: X normal, W normal, bias normal, gate uniform, alpha normal
      accept allclose rtol 1e-4 atol 1e-4
    })";
  problem_ = Must(ir::ParseProblem(text, "many"));
  UsePlan(Must(emitter::EmitCandidate(problem_.root)));
  const Result right = Try(RequestAt({33}));
  EXPECT_TRUE(right.verdict == Verdict::kPassed && right.bit_identical) << right.detail;

  problem_ = Must(ir::ParseProblem(absl::StrReplaceAll(text, {{"float(m)", "float(k)"}}), "many"));
  EXPECT_THAT(Try(RequestAt({33})).detail, HasSubstr(" of 24 elements fail allclose"));
}

TEST_P(WorkerTest, ChecksABatchWhoseBaselineServesOneItem) {
  const std::string text = R"(program batched v1 (m, n, k, items)
    batch items
    order main(m, k, n)
    input X[m, k]
    input W[k:1, n:k]
    input gate[m:1, n:0]
    output Y[m, n]
    scratch XW[m, n]
    step main {
      matmul XW = X, W order main
    }
    step gated {
      map Y = XW * gate
    }
    problem {
      sizes m = 33, n = 24, k = 40, items = d
      d from 1 to 2 quoted 1
      gemm main
      inputs unit: X normal, W normal, gate normal
      accept error 4 free main
    })";
  problem_ = Must(ir::ParseProblem(text, "batched"));
  UsePlan(Must(emitter::EmitBaseline(problem_)));
  const Result one = Try(RequestAt({1}));
  EXPECT_EQ(one.verdict, Verdict::kPassed) << one.detail;
  EXPECT_THAT(Try(RequestAt({2})).detail, HasSubstr("items == 1"));
}

TEST_P(WorkerTest, TheLibraryCountsRowsAndColumnsFromZero) {
  const std::string text = R"(program counts v1 (m, n, k)
    order main(m, k, n)
    input X[m, k]
    input W[k, n]
    output rows[m:0, n:1]
    output cols[m:1, n:0]
    scratch XW[m, n]
    step main {
      matmul XW = X, W order main
    }
    step down {
      reduce add rows = 0 * XW + float(row)
    }
    step across {
      reduce add cols = 0 * XW + float(col)
    }
    problem {
      sizes m = d, n = 24, k = 40
      d from 33 to 33 quoted 33
      gemm main
      inputs unit: X normal, W normal
      accept allclose rtol 0 atol 0
    })";
  problem_ = Must(ir::ParseProblem(text, "counts"));
  const std::string means =
      absl::StrReplaceAll(text, {{"float(row)", "16"}, {"float(col)", "11.5"}});
  UsePlan(Must(emitter::EmitCandidate(Must(ir::ParseProblem(means, "means")).root)));
  const Result result = Try(RequestAt({33}));
  EXPECT_EQ(result.verdict, Verdict::kPassed) << result.detail;
}

// `operation` of `values`, as a float. Some are added to the tile `zeros`, to make them tensors.
ir::Scalar Applied(const ir::Operation& operation, const std::array<float, 3>& values,
                   unsigned tensors, const ir::Scalar& zeros) {
  std::vector<ir::Scalar> operands;
  for (const ir::ScalarType type : operation.operands) {
    const size_t i = operands.size();
    const ir::Scalar value = (tensors >> i & 1) != 0 ? zeros + values[i] : values[i];
    operands.push_back(type == ir::ScalarType::kBool ? value > 1 : value);
    if (type == ir::ScalarType::kUint) operands.back() = Bits(value);
  }
  const ir::Scalar result(operation, operands);
  return (result.type() == ir::ScalarType::kFloat ? result : ToFloat(result)) + zeros;
}

// The reference applies each operation, and the plan adds the IR's own result to zeros.
TEST_P(WorkerTest, TheLibrarysOperationsMeanWhatTheIrsDo) {
  const std::pair<std::array<float, 3>, unsigned> samples[] = {{{0.3, 1.7, -2}, 0b111},
                                                               {{1.7, 1.7, 3}, 0b001},
                                                               {{1.7, -0.3, 3}, 0b010},
                                                               {{-0.3, 0.3, 3}, 0b101},
                                                               {{NAN, 1.7, 3}, 0b011}};
  ir::Program& root = problem_.root;
  root.steps.clear();
  root.outputs.clear();
  root.scratch.clear();
  ir::Program plan = root;
  const ir::View zeros = WholeView(root.inputs[0]);
  for (const ir::Operation& operation : ir::Operations()) {
    for (const auto& [values, tensors] : samples) {
      const ir::Buffer out{absl::StrCat("Y", root.outputs.size()), {}, root.inputs[0].layout};
      const ir::Map map = MapOf(WholeView(out), Applied(operation, values, tensors, zeros));
      const float expected = Evaluate(map.formula, std::array{0.0f});
      root.outputs.push_back(out);
      if (std::isnan(expected) || !ir::LibraryCallOf(root, map).ok()) {
        root.outputs.pop_back();
        continue;
      }
      root.steps.push_back({.name = out.name, .body = {map}});
      plan.steps.push_back(
          {.name = out.name, .body = {MapOf(map.out, ir::Scalar(zeros) + expected)}});
    }
  }
  EXPECT_GE(root.outputs.size(), 120);
  plan.outputs = root.outputs;
  UsePlan(Must(emitter::EmitCandidate(plan)));
  protocol::Request request = RequestAt({2});
  request.instances[0].families = {{"zeros", std::vector(4, protocol::Draw{.scale = 0})}};
  const Result result = Try(request);
  EXPECT_EQ(result.verdict, Verdict::kPassed) << result.detail;
}

TEST_P(WorkerTest, TimesTwoFamiliesAtEachSize) {
  const int64_t large = GetParam() == kGpu ? 4607 : 97;
  protocol::Request request = RequestAt({kNoDefect, large});
  request.plans = {plan_, "/no/such/plan.so", plan_};
  for (const bool at_length : {false, true}) {
    request.at_length = at_length;
    const std::vector<Result> results = Must(worker_->Ask(request)).results;
    EXPECT_EQ(results[1].verdict, Verdict::kCompileError);
    EXPECT_THAT(results[1].detail, HasSubstr("/no/such/plan.so"));
    for (const Result& result : {results[0], results[2]}) {
      std::string timed;
      for (const Timing& timing : result.timings) {
        absl::StrAppend(&timed, timing.family, timing.d, " ");
        EXPECT_GT(timing.ms, 0);
        EXPECT_GT(timing.reference_ms, 0);
      }
      EXPECT_EQ(timed, absl::StrCat("unit40 unit", large, " scaled40 scaled", large, " "))
          << result.detail;
    }
  }
}

TEST_P(WorkerTest, RunsAMaskedLibraryStepOnlyIfItsMaskIsSet) {
  ir::Program masked = problem_.root;
  ir::Block& sum = masked.steps.back().body;
  sum.insert(sum.begin(), ir::Mask{ir::WholeView(*ir::FindGlobal(masked, "AT"))});
  UsePlan(Must(emitter::EmitCandidate(masked)));
  protocol::Request request = RequestAt({kNoDefect});
  const Result set = Try(request);
  EXPECT_TRUE(set.verdict == Verdict::kPassed && set.bit_identical) << set.detail;

  request.instances[0].families[0].draws[2].scale = 0;  // Of A, and so of the mask.
  EXPECT_EQ(Try(request).detail, "d = 40, unit: 1600 of 1600 elements were never written");
}

INSTANTIATE_TEST_SUITE_P(, WorkerTest, testing::Values(kCpu, kGpu),
                         [](const auto& info) { return info.param == kGpu ? "Gpu" : "Cpu"; });

using MeasurementTest = WorkerTest;

TEST_P(MeasurementTest, CuptiReportsEachKernel) {
  if (worker_->hello().timer != "cupti") GTEST_SKIP() << worker_->hello().notice;
  const Result result = Try(RequestAt({4096}));
  ASSERT_EQ(result.verdict, Verdict::kPassed) << result.detail;
  const Timing& timing = result.timings.front();
  // The plan makes the reference's calls, and one tiny launch.
  EXPECT_NEAR(timing.ms / timing.reference_ms, 1, 0.2);
  double kernels_ms = 0;
  for (const KernelRecord& kernel : timing.kernels) kernels_ms += kernel.ms;
  EXPECT_LE(kernels_ms, timing.ms);
  EXPECT_GT(kernels_ms, 0.8 * timing.ms);

  ASSERT_GE(timing.kernels.size(), 5);
  const KernelRecord& last = timing.kernels.back();
  EXPECT_EQ(last.name, "spoil");
  EXPECT_EQ(last.blocks, 1);
  EXPECT_EQ(last.threads, 1);
  EXPECT_EQ(last.shared_bytes, 64);
  EXPECT_GT(last.registers, 0);
}

TEST_P(MeasurementTest, FollowsTheMathModeOfEachRequest) {
  if (worker_->hello().arch < 80) GTEST_SKIP() << "this GPU has no TF32";
  for (const MathMode mode : {MathMode::kTf32, MathMode::kFp32, MathMode::kTf32}) {
    const protocol::Reply reply = Must(worker_->Ask(RequestAt({4096}, mode)));
    EXPECT_TRUE(reply.results[0].bit_identical) << reply.results[0].detail;
    EXPECT_EQ(reply.orders[0][1].arithmetic == ir::kFma, mode == MathMode::kFp32);
  }
}

// Were every size's memory kept, it would pass the worker's limit several times over.
TEST_P(MeasurementTest, ServesManyLargeSizes) {
  std::vector<int64_t> sizes;
  for (int64_t d = problem_.least_d; d <= problem_.greatest_d; d += 64) sizes.push_back(d);
  const Result result = Try(RequestAt(sizes));
  EXPECT_EQ(result.timings.size(), 2 * sizes.size()) << result.detail;
}

INSTANTIATE_TEST_SUITE_P(, MeasurementTest, testing::Values(kGpu),
                         [](const auto&) { return "Gpu"; });

}  // namespace
}  // namespace lora::profiler
