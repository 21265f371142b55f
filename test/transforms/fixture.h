// What the tests of passes share: small programs, ragged cases, and three questions about a move.
// How does it change the text, does it keep the bits, and when is it offered?

#ifndef TEST_TRANSFORMS_FIXTURE_H_
#define TEST_TRANSFORMS_FIXTURE_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "ir/scalar.h"
#include "test/support/programs.h"
#include "transforms/priors/prior.h"

namespace lora::transforms {

using test::FailsWith;
using test::IsOk;
using test::Must;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Not;
using testing::UnorderedElementsAre;

inline constexpr Tolerance kAllclose = {.rtol = 1e-4, .atol = 1e-4};

// Lets a run ask for a longer test.
int FromEnvironment(const char* name, int otherwise);

ir::Program Lora();
ir::Program Gemm();
ir::Program ChainOfThree();
ir::Program Biased();
ir::Program Gelu();

// Biased(), with `reduce COMBINER Y = FORMULA` along `axis` as its step `sum`.
ir::Program Reduced(const std::string& combiner, const std::string& formula, int axis = ir::kCols);

// test::kLinearAndRelu, fused, and split with no fallback and these further arguments.
ir::Program SplitLinear(const std::string& arguments = "interval=64, b=k");

// The root of a layer whose scale is 0.5.
ir::Program Layer(ir::ElementType type = ir::ElementType::kBf16, bool transposed = false,
                  bool bias = false);

// Gemm() in blocks of 32 x 32, with two warps, FMA and k-tiles of 8. It has been through
// tile_blocks, tile_warps, tile_threads, tile_reduction, stage_shared, stage_registers and
// pipeline, as far as `pass`.
ir::Program GemmUpTo(const std::string& pass);

// Lora() with `main`, `up` and `sum` in one kernel, in blocks of 32 x 32 with one warp.
ir::Program FusedLora();

// The same, before tile_blocks.
ir::Program OpenFusedLora();

// Gemm() with a repair, `main_repair`, in blocks of 256 x 64, with k-tiles of 32. That has been
// through tile_blocks, deal_columns, tile_reduction, stage_shared, vectorize and stagger, as far as
// `pass`. The other steps are open.
ir::Program RepairUpTo(const std::string& pass);

// Gemm() in TF32, packed along k, in blocks of `m` x 64 with warps of 16 x 64. It has been
// through tensor_cores, tile_reduction, stage_shared, warp_groups, vectorize and specialise, as far
// as `pass`.
ir::Program HopperUpTo(const std::string& pass, int m = 128);

// Of a formula that has no inputs, and only constant integers.
float ValueOf(const ir::Scalar& constant);

// A split plan whose fast path always runs.
ir::Program WithoutForecast(ir::Program program);

// One whose fast path also marks no output, and so is never corrected.
ir::Program WithoutToleranceCheck(ir::Program program);

// `program` with only the step `name` lowered.
ir::Program WithLowered(ir::Program program, const std::string& name, int arch = 90);

// `lowered` without its last step's `nth` call of `instruction`, counted from 0, if it has one.
ir::Program WithoutCall(ir::Program lowered, const std::string& instruction, int nth);

// Stands for sm_90a wherever these helpers take an architecture.
inline constexpr int kSm90a = -90;

ir::Target Sm(int arch);

absl::StatusOr<ir::Program> Try(const ir::Program& program, const std::string& trace,
                                int arch = 86);
// A refusal ends the test.
ir::Program After(const ir::Program& program, const std::string& trace, int arch = 86);
ir::Program Lowered(const ir::Program& program, int arch = 86);

// Cases in which every GEMM is one chain. No tile divides the ragged or the aligned sizes, but 4
// divides the aligned ones. The large ones are for offers, not for the interpreter.
ir::Case Ragged(ir::Arithmetic arithmetic = ir::kFma, const ir::Sizes& but = {});
ir::Case Aligned(ir::Arithmetic arithmetic = ir::kFma, const ir::Sizes& but = {});
ir::Case Large(ir::Arithmetic arithmetic = ir::kFma, const ir::Sizes& but = {});

// For Layer(). No tile divides its sizes, but 8 divides those that lines have.
ir::Case LayerCase(ir::Arithmetic arithmetic = ir::k16Bit, const ir::Sizes& but = {});

// See test::MakeOrder.
ir::Case WithChains(ir::Case values, const std::string& order, const std::vector<int>& starts,
                    const std::vector<int>& seams = {});
ir::Case WithArithmetic(ir::Case values, const std::string& order, ir::Arithmetic arithmetic);

// The lines that differ, marked `-` and `+`, with one of context. Starts with a line break.
std::string Diff(const ir::Program& before, const ir::Program& after);

std::vector<std::string> Assumptions(const ir::Program& program);

// Whether `after` is valid, survives printing and parsing, and computes the bits of `before`.
testing::AssertionResult SameBits(const ir::Program& before, const ir::Program& after,
                                  const ir::Case& values = Ragged());

// test::RandomInputs() with the deviation `scale`.
ir::Tensors ScaledInputs(const ir::Program& program, const ir::Case& values, float scale);

// Whether every element lies within `tolerance` of the expected one.
testing::AssertionResult Close(const ir::Tensors& actual, const ir::Tensors& expected,
                               Tolerance tolerance = kAllclose);

// The greatest norm of an output's error, as a share of the expected output's.
double RelativeError(const ir::Tensors& actual, const ir::Tensors& expected);

// The trace of a search's first trial, which must lower.
std::string Likeliest(const ir::Program& program, const ir::Case& values, int arch,
                      Tolerance tolerance = {});

// The arguments of the offered moves that are legal for `values`, such as "m=32, n=64" or "", and
// "skip" if there are any and making none is offered too.
std::vector<std::string> Offered(const ir::Program& program, const std::string& pass,
                                 const Place& place, const ir::Case& values = Large(),
                                 int arch = 86, Tolerance tolerance = {});

}  // namespace lora::transforms

#endif  // TEST_TRANSFORMS_FIXTURE_H_
