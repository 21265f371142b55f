#include "ir/problem/file.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "ir/problem/root.h"
#include "ir/status.h"
#include "ir/text/parse.h"
#include "ir/text/print.h"
#include "ir/text/scanner.h"
#include "ir/verify/scope.h"
#include "ir/walk.h"

namespace lora::ir {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr int64_t kGreatestSize = 1 << 20;
constexpr int64_t kMostElements = 1 << 30;  // Of one matrix, since offsets have 32 bits.
constexpr double kGreatestErrorRatio = 1000;

// What the PyTorch extension needs, which probes and checks on dense float32 tensors.
absl::Status CheckExtension(const Program& root) {
  if (!root.batch.empty()) return Invalid("`allclose` takes no batch");
  std::set<std::string> given;
  for (const Buffer& input : root.inputs) {
    if (Is16Bit(input.type)) return Invalid("`allclose` is for fp32, and ", input.name, " is not");
    if (TensorDims(input) == std::vector{kCols, kRows}) {
      return Invalid("`allclose` takes no column-major input: declare ", input.name,
                     " as it is stored, and read it as ", input.name, "'");
    }
    for (const Expr& extent : TensorShape(input)) given.merge(Names(extent));
  }
  for (const std::string& size : root.sizes) {
    if (!given.contains(size)) return Invalid("`allclose` needs an input whose shape gives ", size);
  }
  return absl::OkStatus();
}

class ProblemReader {
 public:
  explicit ProblemReader(Scanner& in) : in_(in) {}

  Problem Read() && {
    ReadRoot();
    if (!in_.Accept("problem")) in_.FailExpecting("a step, or the `problem` block");
    in_.Expect("{");
    in_.ExpectEndOfLine();
    ReadLine("sizes", &ProblemReader::ReadSizes);
    ReadLine("d", &ProblemReader::ReadRange);
    ReadLine("gemm", &ProblemReader::ReadMainGemm);
    do {
      ReadLine("inputs", &ProblemReader::ReadFamily);
    } while (in_.At("inputs"));
    ReadLine("accept", &ProblemReader::ReadAcceptance);
    in_.Expect("}");
    in_.ExpectEndOfLine();
    if (!in_.At(Scanner::Kind::kEnd)) in_.FailExpecting("the end of the file");
    return std::move(problem_);
  }

 private:
  void Check(const absl::Status& status, const Scanner::Token& where) {
    if (!status.ok()) in_.FailAt(where, std::string(status.message()));
  }

  void ReadRoot() {
    std::map<std::string, Scanner::Token> declarations;
    problem_.root = ReadProgram(in_, [&](const Program& so_far, const Scanner::Token& start) {
      Check(CheckRoot(so_far), start);
      for (const Buffer& buffer : Globals(so_far)) declarations.try_emplace(buffer.name, start);
    });
    if (!in_.At("problem")) return;
    for (const Buffer& buffer : Globals(root())) {
      Check(CheckUse(root(), buffer), declarations.at(buffer.name));
    }
  }

  // `read` returns what is wrong with the line as a whole.
  void ReadLine(const char* keyword, absl::Status (ProblemReader::*read)()) {
    const Scanner::Token start = in_.token();
    in_.Expect(keyword);
    if (in_.status().ok()) Check((this->*read)(), start);
    in_.ExpectEndOfLine();
  }

  template <typename Number>
  Number ReadNumber(Number least, Number greatest) {
    const Scanner::Token start = in_.token();
    const Number value = std::is_integral_v<Number> ? in_.ExpectInteger() : in_.ExpectDouble();
    Check(Require(least <= value && value <= greatest, "expected a number from ", least, " to ",
                  greatest),
          start);
    return value;
  }

  absl::Status ReadSizes() {
    for (const std::string& size : root().sizes) {
      if (size != root().sizes.front()) in_.Expect(",");
      in_.Expect(size);
      in_.Expect("=");
      if (!in_.Accept("d")) problem_.fixed_sizes[size] = ReadNumber<int64_t>(1, kGreatestSize);
    }
    return Require(problem_.fixed_sizes.size() < root().sizes.size(), "one size must be d");
  }

  absl::Status ReadRange() {
    in_.Expect("from");
    problem_.least_d = ReadNumber<int64_t>(1, kGreatestSize);
    in_.Expect("to");
    problem_.greatest_d = ReadNumber(problem_.least_d, kGreatestSize);
    in_.Expect("quoted");
    std::set<int64_t> quoted;
    do {
      quoted.insert(ReadNumber(problem_.least_d, problem_.greatest_d));
    } while (in_.Accept(","));
    problem_.quoted_d.assign(quoted.begin(), quoted.end());
    const Case greatest{problem_.SizesAt(problem_.greatest_d)};
    for (const Buffer& buffer : Globals(root())) {
      double elements = *Evaluate(root().Items(), greatest);
      for (const Expr& extent : TensorShape(buffer)) elements *= *Evaluate(extent, greatest);
      if (elements > kMostElements) return Invalid(buffer.name, " would have over 2^30 elements");
    }
    return absl::OkStatus();
  }

  std::string ReadOrder() {
    std::vector<std::string> orders;
    for (const Step& step : root().steps) {
      ForEach<Matmul>(step.body, [&](const Matmul& gemm) { orders.push_back(gemm.order); });
    }
    if (std::ranges::count(orders, in_.token().text) == 0) {
      in_.FailExpecting(absl::StrCat("the order of a GEMM (", absl::StrJoin(orders, ", "), ")"));
    }
    return in_.ExpectName("an order");
  }

  absl::Status ReadMainGemm() {
    problem_.main_order = ReadOrder();
    return absl::OkStatus();
  }

  absl::Status ReadFamily() {
    Family family{in_.ExpectName("the distribution's name")};
    for (const Buffer& input : root().inputs) {
      in_.Expect(family.draws.empty() ? ":" : ",");
      in_.Expect(input.name);
      family.draws.push_back(ReadDraw());
    }
    const bool is_new = std::ranges::count(problem_.families, family.name, &Family::name) == 0;
    problem_.families.push_back(family);
    LORA_RETURN_IF_ERROR(Require(is_new, "two distributions are named ", family.name));
    return CheckName(family.name);
  }

  Draw ReadDraw() {
    Draw draw;
    if (in_.Accept("uniform")) {
      draw.distribution = Distribution::kUniform;
    } else if (!in_.Accept("normal")) {
      in_.FailExpecting("`normal` or `uniform`");
    }
    if (!in_.Accept("/")) return draw;
    in_.Expect("sqrt");
    in_.Expect("(");
    draw.variance_divisor = std::ranges::count(root().sizes, in_.token().text) > 0
                                ? Expr::Symbol(in_.ExpectName("a size"))
                                : Expr(ReadNumber<int64_t>(1, kMostElements));
    in_.Expect(")");
    return draw;
  }

  absl::Status ReadAcceptance() {
    if (in_.Accept("allclose")) {
      in_.Expect("rtol");
      problem_.rtol = ReadNumber(0.0, 1.0);
      in_.Expect("atol");
      problem_.atol = ReadNumber(0.0, 1.0);
      return CheckExtension(root());
    }
    if (!in_.Accept("error")) in_.FailExpecting("`allclose` or `error`");
    problem_.error_ratio = ReadNumber(1.0, kGreatestErrorRatio);
    in_.Expect("free");
    do {
      problem_.free_orders.insert(ReadOrder());
    } while (in_.Accept(","));
    return Require(problem_.free_orders.contains(problem_.main_order), "the main GEMM, ",
                   problem_.main_order, ", must be free");
  }

  const Program& root() const { return problem_.root; }

  Scanner& in_;
  Problem problem_;
};

// The short spelling, unless it loses bits.
std::string Exactly(double value) {
  const std::string text = absl::StrFormat("%.15g", value);
  double read = 0;
  return absl::SimpleAtod(text, &read) && read == value ? text : absl::StrFormat("%.17g", value);
}

std::string ToString(const Program& root, const Family& family) {
  std::vector<std::string> draws;
  draws.reserve(family.draws.size());
  for (const Draw& draw : family.draws) {
    draws.push_back(absl::StrCat(
        root.inputs[draws.size()].name,
        draw.distribution == Distribution::kNormal ? " normal" : " uniform",
        draw.variance_divisor == 1 ? "" : " / sqrt(" + ToString(draw.variance_divisor) + ")"));
  }
  return absl::StrCat(family.name, ": ", absl::StrJoin(draws, ", "));
}

}  // namespace

absl::StatusOr<Problem> ParseProblem(std::string_view text, const std::string& file) {
  if (text.size() > kMaxProblemBytes) {
    return Invalid(file, " has ", text.size(), " bytes; the limit is ", kMaxProblemBytes);
  }
  if (text.find('\0') != std::string_view::npos) return Invalid(file, " is not text in UTF-8");
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  Scanner in(text, file);
  Problem problem = ProblemReader(in).Read();
  LORA_RETURN_IF_ERROR(in.status());
  return problem;
}

std::string ToString(const Problem& problem) {
  const std::string sizes =
      absl::StrJoin(problem.root.sizes, ", ", [&](std::string* out, const std::string& name) {
        const auto fixed = problem.fixed_sizes.find(name);
        absl::StrAppend(out, name, " = ",
                        fixed == problem.fixed_sizes.end() ? "d" : absl::StrCat(fixed->second));
      });
  std::string text = absl::StrCat(ToString(problem.root), "problem {\n  sizes ", sizes, "\n");
  absl::StrAppend(&text, "  d from ", problem.least_d, " to ", problem.greatest_d, " quoted ",
                  absl::StrJoin(problem.quoted_d, ", "), "\n  gemm ", problem.main_order, "\n");
  for (const Family& family : problem.families) {
    absl::StrAppend(&text, "  inputs ", ToString(problem.root, family), "\n");
  }
  const std::string rule =
      problem.FollowsReference()
          ? absl::StrCat("allclose rtol ", Exactly(problem.rtol), " atol ", Exactly(problem.atol))
          : absl::StrCat("error ", Exactly(problem.error_ratio), " free ",
                         absl::StrJoin(problem.free_orders, ", "));
  return absl::StrCat(text, "  accept ", rule, "\n}\n");
}

}  // namespace lora::ir
