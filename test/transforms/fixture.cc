#include "test/transforms/fixture.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "ir/problem/layer.h"
#include "ir/problem/problem.h"
#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/lowering/lower.h"
#include "transforms/registry.h"
#include "transforms/space.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

// One case serves all four roots.
ir::Case OneChainEach(ir::Arithmetic arithmetic, ir::Sizes sizes, const ir::Sizes& but) {
  for (const auto& [name, size] : but) sizes.at(name) = size;
  ir::Case values = Must(ir::OneChainCase(Lora(), sizes, arithmetic));
  values.orders.merge(Must(ir::OneChainCase(ChainOfThree(), sizes, arithmetic)).orders);
  return values;
}

ir::Program UpTo(const std::string& pass, const std::vector<std::string>& moves, int arch = 86) {
  ir::Program program = Gemm();
  for (const std::string& move : moves) {
    program = After(program, move, arch);
    if (move.starts_with(pass + "(")) return program;
  }
  throw std::invalid_argument("the GEMM does not go through " + pass);
}

std::vector<std::string> LinesOf(const ir::Program& program) {
  return absl::StrSplit(ir::ToString(program), '\n', absl::SkipEmpty());
}

// The lines of both, each after ' ', '-' or '+', along a longest common subsequence.
std::vector<std::string> MarkLines(const std::vector<std::string>& a,
                                   const std::vector<std::string>& b) {
  std::vector common(a.size() + 1, std::vector<int>(b.size() + 1));
  for (size_t i = a.size(); i-- > 0;) {
    for (size_t j = b.size(); j-- > 0;) {
      common[i][j] =
          a[i] == b[j] ? common[i + 1][j + 1] + 1 : std::max(common[i + 1][j], common[i][j + 1]);
    }
  }
  std::vector<std::string> marked;
  for (size_t i = 0, j = 0; i < a.size() || j < b.size();) {
    if (i < a.size() && j < b.size() && a[i] == b[j]) {
      marked.push_back(" " + a[i++]);
      ++j;
    } else if (j == b.size() || (i < a.size() && common[i + 1][j] >= common[i][j + 1])) {
      marked.push_back("-" + a[i++]);
    } else {
      marked.push_back("+" + b[j++]);
    }
  }
  return marked;
}

}  // namespace

int FromEnvironment(const char* name, int otherwise) {
  const char* asked = std::getenv(name);
  return asked == nullptr ? otherwise : std::stoi(asked);
}

ir::Program Lora() { return ir::LoraProblem().root; }
ir::Program Gemm() { return Must(ir::Parse(test::kPlainGemm)); }
ir::Program ChainOfThree() { return Must(ir::Parse(test::kChainOfThree)); }
ir::Program Biased() { return Must(ir::Parse(test::kTransposedWithBias)); }

ir::Program Reduced(const std::string& combiner, const std::string& formula, int axis) {
  return Must(ir::Parse(absl::StrReplaceAll(
      test::kTransposedWithBias,
      {{"Y[m, n]", axis == ir::kCols ? "Y[m:1, n:0]" : "Y[m:0, n:1]"},
       {"map Y = AB + bias", absl::StrCat("reduce ", combiner, " Y = ", formula)}})));
}

ir::Program SplitLinear(const std::string& arguments) {
  return After(Must(ir::Parse(test::kLinearAndRelu)),
               "fuse(main) split_precision(main, fallback=none, " + arguments + ")");
}

ir::Program Layer(ir::ElementType type, bool transposed, bool bias) {
  return ir::LayerProblem({.scale = 0.5, .bias = bias, .transposed = transposed, .type = type})
      .root;
}

ir::Program GemmUpTo(const std::string& pass) {
  return UpTo(pass, {"tile_blocks(main, m=32, n=32)", "tile_warps(main, m=16, n=32)",
                     "tile_threads(main, m=4, n=4)", "tile_reduction(main, k=8)",
                     "stage_shared(main)", "stage_registers(main)", "pipeline(main, stages=3)"});
}

ir::Program FusedLora() {
  return After(OpenFusedLora(), "tile_blocks(main, m=32, n=32) tile_warps(main, m=32, n=32)");
}

ir::Program OpenFusedLora() { return After(Lora(), "library(down) fuse(main) fuse(up)"); }

ir::Program RepairUpTo(const std::string& pass) {
  return UpTo(pass, {"split_precision(main)", "repair(main)",
                     "tile_blocks(main_repair, m=256, n=64)", "deal_columns(main_repair)",
                     "tile_reduction(main_repair, k=32)", "stage_shared(main_repair)",
                     "vectorize(main_repair, global=none)", "stagger(main_repair)"});
}

ir::Program HopperUpTo(const std::string& pass, int m) {
  return UpTo(pass,
              {"pack_operands(main, a=k, b=k, rounding=even)",
               "tile_blocks(main_pack_a, m=32, n=32) tile_warps(main_pack_a, m=32, n=32)",
               "tile_blocks(main_pack_b, m=32, n=32) tile_warps(main_pack_b, m=32, n=32)",
               absl::StrCat("tile_blocks(main, m=", m, ", n=64)"), "walk_blocks(main)",
               "tile_warps(main, m=16, n=64)", "tensor_cores(main)", "tile_reduction(main, k=32)",
               "stage_shared(main, b=k)", "warp_groups(main)", "vectorize(main, global=none)",
               "specialise(main, stages=2)"},
              kSm90a);
}

ir::Program Gelu() { return Must(ir::Parse(test::kBiasAndGelu)); }

float ValueOf(const ir::Scalar& constant) {
  std::vector<int64_t> integers;
  for (const ir::Expr& integer : constant.formula().integers)
    integers.push_back(integer.constant().value());
  return ir::Evaluate(constant.formula(), {}, integers);
}

ir::Program WithoutForecast(ir::Program program) {
  ir::ForEach<ir::Map>(Must(FindAnyStep(program, "main_predict"))->body, [](ir::Map& map) {
    if (map.out.buffer == "skipped") map = Zero(map.out);
  });
  return program;
}

ir::Program WithoutToleranceCheck(ir::Program program) {
  for (ir::Step& step : program.steps) {
    std::erase_if(step.body, [](const ir::Stmt& stmt) {
      const auto* map = stmt.As<ir::Map>();
      return map != nullptr &&
             std::ranges::count(map->formula.terms, ir::Scalar(NAN).formula().result()) > 0;
    });
  }
  return WithoutForecast(program);
}

ir::Program WithLowered(ir::Program program, const std::string& name, int arch) {
  ir::Step& step = *Must(FindAnyStep(program, name));
  ir::Program alone = program;
  alone.steps = {step};
  step = Lowered(alone, arch).steps[0];
  return program;
}

ir::Program WithoutCall(ir::Program lowered, const std::string& instruction, int nth) {
  ir::Block& body = lowered.steps.back().body;
  body = ir::RewriteStmts(body, [&](const ir::Stmt& stmt) {
    const auto* call = stmt.As<ir::Call>();
    const bool dropped = call != nullptr && call->instruction == instruction && nth-- == 0;
    return dropped ? ir::Block{} : ir::Block{stmt};
  });
  return lowered;
}

ir::Target Sm(int arch) {
  return Must(ir::FindTarget(arch == kSm90a ? "sm_90a" : absl::StrCat("sm_", arch)));
}

absl::StatusOr<ir::Program> Try(const ir::Program& program, const std::string& trace, int arch) {
  LORA_ASSIGN_OR_RETURN(const Trace moves, Resolve(Must(ParseTraceText(trace))));
  return Apply(program, moves, Sm(arch));
}

ir::Program After(const ir::Program& program, const std::string& trace, int arch) {
  return Must(Try(program, trace, arch));
}

ir::Program Lowered(const ir::Program& program, int arch) { return Must(Lower(program, Sm(arch))); }

ir::Case Ragged(ir::Arithmetic arithmetic, const ir::Sizes& but) {
  return OneChainEach(arithmetic, {{"m", 37}, {"n", 45}, {"k", 43}, {"r", 5}, {"p", 11}, {"q", 19}},
                      but);
}

ir::Case Aligned(ir::Arithmetic arithmetic, const ir::Sizes& but) {
  return OneChainEach(arithmetic,
                      {{"m", 36}, {"n", 44}, {"k", 52}, {"r", 16}, {"p", 12}, {"q", 20}}, but);
}

ir::Case Large(ir::Arithmetic arithmetic, const ir::Sizes& but) {
  return OneChainEach(
      arithmetic, {{"m", 4096}, {"n", 4096}, {"k", 4096}, {"r", 16}, {"p", 512}, {"q", 512}}, but);
}

ir::Case LayerCase(ir::Arithmetic arithmetic, const ir::Sizes& but) {
  ir::Sizes sizes = {{"m", 37}, {"n", 72}, {"k", 136}, {"r", 8}};
  for (const auto& [name, size] : but) sizes.at(name) = size;
  return WithArithmetic(Must(ir::OneChainCase(Layer(), sizes, arithmetic)), "down",
                        arithmetic == ir::k16Bit ? arithmetic : ir::kUnknownArithmetic);
}

ir::Case WithChains(ir::Case values, const std::string& order, const std::vector<int>& starts,
                    const std::vector<int>& seams) {
  ir::Order& changed = values.orders.at(order);
  changed = test::MakeOrder(static_cast<ir::Arithmetic>(changed.arithmetic),
                            changed.bounds[2 * changed.chains], starts, seams);
  return values;
}

ir::Case WithArithmetic(ir::Case values, const std::string& order, ir::Arithmetic arithmetic) {
  values.orders.at(order).arithmetic = arithmetic;
  return values;
}

std::string Diff(const ir::Program& before, const ir::Program& after) {
  const std::vector<std::string> lines = MarkLines(LinesOf(before), LinesOf(after));
  const auto changed = [&](size_t i) { return i < lines.size() && lines[i][0] != ' '; };
  std::string text = "\n";
  for (size_t i = 0; i < lines.size(); ++i) {
    if (changed(i - 1) || changed(i) || changed(i + 1)) absl::StrAppend(&text, lines[i], "\n");
  }
  return text;
}

std::vector<std::string> Assumptions(const ir::Program& program) {
  std::vector<std::string> texts(program.assumptions.size());
  std::transform(program.assumptions.begin(), program.assumptions.end(), texts.begin(),
                 [](const ir::Expr& assumption) { return ir::ToString(assumption); });
  return texts;
}

testing::AssertionResult SameBits(const ir::Program& before, const ir::Program& after,
                                  const ir::Case& values) {
  const std::string text = ir::ToString(after);
  const absl::StatusOr<ir::Program> parsed = ir::Parse(text);
  if (!parsed.ok() || *parsed != after) {
    return testing::AssertionFailure() << "no round trip (" << parsed.status() << ") for\n" << text;
  }
  const std::string difference = test::FirstDifference(
      test::RunOnRandomInputs(after, values), Must(test::RunOnRandomInputs(before, values)));
  if (difference.empty()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << difference << " in\n" << text;
}

ir::Tensors ScaledInputs(const ir::Program& program, const ir::Case& values, float scale) {
  ir::Tensors inputs = test::RandomInputs(program, values);
  for (auto& [name, storage] : inputs) {
    for (float& value : storage) value *= scale;
  }
  return inputs;
}

testing::AssertionResult Close(const ir::Tensors& actual, const ir::Tensors& expected,
                               Tolerance tolerance) {
  for (const auto& [name, wanted] : expected) {
    for (size_t i = 0; i < wanted.size(); ++i) {
      const float got = actual.at(name).at(i);
      if (std::abs(got - wanted[i]) <= tolerance.atol + tolerance.rtol * std::abs(wanted[i]))
        continue;
      return testing::AssertionFailure()
             << name << "[" << i << "] is " << got << ", not " << wanted[i];
    }
  }
  return testing::AssertionSuccess();
}

double RelativeError(const ir::Tensors& actual, const ir::Tensors& expected) {
  double greatest = 0;
  for (const auto& [name, wanted] : expected) {
    double errors = 0;
    double squares = 0;
    for (size_t i = 0; i < wanted.size(); ++i) {
      errors += std::pow(actual.at(name).at(i) - wanted[i], 2);
      squares += std::pow(wanted[i], 2);
    }
    if (std::isnan(errors)) return errors;
    greatest = std::max(greatest, std::sqrt(errors / squares));
  }
  return greatest;
}

std::string Likeliest(const ir::Program& program, const ir::Case& values, int arch,
                      Tolerance tolerance) {
  const SpaceOptions options{Sm(arch), {values}, "main", tolerance};
  Schedule schedule{program};
  for (Decision decision = NextDecision(schedule, options); !decision.choices.empty();
       decision = NextDecision(schedule, options)) {
    schedule = std::ranges::max_element(decision.choices, {}, &Choice::prior)->next;
  }
  Lowered(schedule.program, arch);
  return ToString(schedule.trace);
}

std::vector<std::string> Offered(const ir::Program& program, const std::string& pass,
                                 const Place& place, const ir::Case& values, int arch,
                                 Tolerance tolerance) {
  const Pass& found = *Must(Resolve(MoveText{pass})).pass;
  const Offer<Move> offer = OfferMoves(found, program, place, {Sm(arch), {values}, tolerance});
  std::vector<std::string> offered;
  for (const auto& [weight, move] : offer.choices) {
    const MoveText text = Spell({move.pass, {place.step}, move.arguments});
    const std::string label = absl::StrJoin(text.arguments, ", ", absl::PairFormatter("="));
    const absl::StatusOr<ir::Program> moved = Apply(program, move, Sm(arch));
    EXPECT_FALSE(absl::IsInternal(moved.status())) << moved.status();
    if (moved.ok() && ir::CheckAssumptions(*moved, values).ok()) offered.push_back(label);
  }
  if (!offered.empty() && offer.skip > 0) offered.emplace_back("skip");
  return offered;
}

}  // namespace lora::transforms
