#include "ir/text/parse.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "ir/scalar.h"
#include "ir/status.h"
#include "ir/text/keywords.h"
#include "ir/text/print.h"
#include "ir/text/read_formula.h"
#include "ir/text/scanner.h"
#include "ir/walk.h"

namespace lora::ir {
namespace {

using Kind = Scanner::Kind;

// C's.
enum Precedence { kAnd, kXor, kEquality, kComparison, kSum, kProduct };

struct Infix {
  std::string_view text;
  Op op;
  int precedence;
};

constexpr std::array<Infix, 10> kInfixes = {{
    {"&&", Op::kAnd, kAnd},
    {"^", Op::kXor, kXor},
    {"==", Op::kEqual, kEquality},
    {"<", Op::kLess, kComparison},
    {"<=", Op::kLessEqual, kComparison},
    {"+", Op::kAdd, kSum},
    {"-", Op::kSub, kSum},
    {"*", Op::kMul, kProduct},
    {"/", Op::kDiv, kProduct},
    {"%", Op::kMod, kProduct},
}};

// Only an order's fields have a dot, which tells `main.bounds[i]` from an element of a buffer.
bool IsField(std::string_view name) { return name.find('.') != std::string_view::npos; }

void CheckNesting(Scanner& in, int depth) {
  if (depth > kMaxNesting) in.Fail(absl::StrCat("nested more than ", kMaxNesting, " deep"));
}

struct Tree {
  Expr expr;
  int height = 0;
};

Tree ReadTree(Scanner& in, int least_precedence, int depth);

Tree Join(Op op, const Tree& lhs, const Tree& rhs) {
  return {Expr::Binary(op, lhs.expr, rhs.expr), std::max(lhs.height, rhs.height) + 1};
}

Tree ReadPrimary(Scanner& in, int depth) {
  const auto inner = [&](const char* closer) {
    Tree tree = ReadTree(in, kAnd, depth + 1);
    in.Expect(closer);
    return tree;
  };
  if (in.At(Kind::kNumber) || in.At("-")) return {in.ExpectInteger()};
  if (in.Accept("(")) return inner(")");
  std::string name = in.ExpectName("an expression");
  if ((name == "min" || name == "mul64") && in.Accept("(")) {
    const Tree lhs = inner(",");
    return Join(name == "min" ? Op::kMin : Op::kWideMul, lhs, inner(")"));
  }
  if (in.Accept("[")) {
    const Tree index = inner("]");
    return {Expr::Load(std::move(name), index.expr), index.height + 1};
  }
  return {Expr::Symbol(std::move(name))};
}

Tree ReadTree(Scanner& in, int least_precedence, int depth) {
  CheckNesting(in, depth);
  Tree tree = ReadPrimary(in, depth);
  while (true) {
    CheckNesting(in, tree.height);
    const auto* infix = std::find_if(kInfixes.begin(), kInfixes.end(),
                                     [&](const Infix& each) { return in.At(each.text); });
    if (infix == kInfixes.end() || infix->precedence < least_precedence) return tree;
    in.Advance();
    tree = Join(infix->op, tree, ReadTree(in, infix->precedence + 1, depth));
  }
}

Expr ReadExpr(Scanner& in, int least_precedence = kAnd) {
  return ReadTree(in, least_precedence, 0).expr;
}

class Parser {
 public:
  explicit Parser(Scanner& in) : in_(in) {}

  Program ReadProgram(const PartListener& listener) && {
    in_.SkipBlankLines();
    Scanner::Token start = in_.token();
    const auto end_part = [&] {
      in_.ExpectEndOfLine();
      if (listener && in_.status().ok()) listener(program_, std::exchange(start, in_.token()));
    };
    in_.Expect("program");
    program_.name = in_.ExpectName("the program's name");
    const std::string version = absl::StrCat("v", kTextVersion);
    if (!in_.Accept(version)) in_.FailExpecting("the format version `" + version + "`");
    in_.Expect("(");
    ReadListUntil(")", [&] { program_.sizes.push_back(in_.ExpectName("a size")); });
    end_part();
    while (AcceptDeclaration()) end_part();
    for (const Buffer& buffer : Globals(program_)) Remember(buffer, globals_);
    while (AcceptStep()) end_part();
    return std::move(program_);
  }

 private:
  // Each buffer's whole view, by name. Searching the declarations and multiplying their modes at
  // every use would take quadratic time.
  using WholeViews = std::map<std::string, View>;

  // The first of a name counts, as for `FindBuffer`.
  void Remember(const Buffer& buffer, WholeViews& views) const {
    if (in_.status().ok()) views.try_emplace(buffer.name, WholeView(buffer, /*transposed=*/false));
  }

  const View* FindWholeView(const std::string& name) const {
    for (const WholeViews* views : {&locals_, &globals_}) {
      if (const auto found = views->find(name); found != views->end()) return &found->second;
    }
    return nullptr;
  }

  template <typename Enum>
  std::optional<Enum> AcceptKeyword() {
    for (size_t i = 0; in_.At(Kind::kName) && i < kKeywords<Enum>.size(); ++i) {
      if (in_.Accept(kKeywords<Enum>[i])) return static_cast<Enum>(i);
    }
    return std::nullopt;
  }

  template <typename Read>
  void ReadList(const Read& read) {
    do {
      read();
    } while (in_.Accept(","));
  }

  template <typename Read>
  void ReadListUntil(const char* closer, const Read& read) {
    if (!in_.At(closer)) ReadList(read);
    in_.Expect(closer);
  }

  Expr ReadExprBefore(const char* closer) {
    Expr expr = ReadExpr(in_);
    in_.Expect(closer);
    return expr;
  }

  int ReadCountBefore(const char* closer) {
    const int count = in_.ExpectCount();
    in_.Expect(closer);
    return count;
  }

  bool AcceptDeclaration() {
    if (in_.Accept("order")) {
      std::string name = in_.ExpectName("the order's name");
      in_.Expect("(");
      program_.orders.push_back(
          {std::move(name), ReadExprBefore(","), ReadExprBefore(","), ReadExprBefore(")")});
    } else if (program_.batch.empty() && in_.Accept("batch")) {
      program_.batch = in_.ExpectName("a size");
    } else if (in_.Accept("assume")) {
      program_.assumptions.push_back(ReadExpr(in_));
    } else if (in_.Accept("input")) {
      program_.inputs.push_back(ReadBuffer(Space::kGlobal));
    } else if (in_.Accept("output")) {
      program_.outputs.push_back(ReadBuffer(Space::kGlobal));
    } else if (in_.Accept("scratch")) {
      program_.scratch.push_back(ReadBuffer(Space::kGlobal));
    } else {
      return false;
    }
    return true;
  }

  Buffer ReadBuffer(Space space) {
    Buffer buffer{.name = in_.ExpectName("the buffer's name"), .space = space};
    buffer.layout = ReadLayout();
    buffer.type = AcceptKeyword<ElementType>().value_or(ElementType::kF32);
    if (in_.Accept("stages")) buffer.stages = in_.ExpectCount();
    if (in_.Accept("at")) buffer.byte_offset = in_.ExpectInteger();
    return buffer;
  }

  Layout ReadLayout() {
    Layout layout;
    in_.Expect("[");
    const std::optional<Expr> rows = in_.At("{") ? std::nullopt : std::optional(ReadExpr(in_));
    if (rows && in_.Accept(",")) {
      layout = Layout::RowMajor(*rows, ReadExpr(in_));
    } else {
      layout.dims[kRows] = rows ? std::vector{ReadMode(*rows)} : ReadDim();
      in_.Expect(",");
      layout.dims[kCols] = ReadDim();
    }
    in_.Expect("]");
    if (in_.Accept("swizzle")) {
      in_.Expect("(");
      layout.swizzle = {ReadCountBefore(","), ReadCountBefore(","), ReadCountBefore(")")};
    }
    return layout;
  }

  std::vector<Mode> ReadDim() {
    if (!in_.Accept("{")) return {ReadMode(ReadExpr(in_))};
    std::vector<Mode> modes;
    int64_t extent = 1;
    ReadListUntil("}", [&] {
      if (modes.size() == kMaxNesting) in_.Fail(absl::StrCat("more than ", kMaxNesting, " modes"));
      modes.push_back(ReadMode(ReadExpr(in_)));
      if (__builtin_mul_overflow(extent, modes.back().extent.constant().value_or(1), &extent)) {
        in_.Fail("the dimension's extent does not fit in 64 bits");
      }
    });
    return modes;
  }

  // What follows the extent.
  Mode ReadMode(const Expr& extent) {
    in_.Expect(":");
    return {extent, ReadExpr(in_), AcceptKeyword<Axis>().value_or(Axis::kOffset)};
  }

  bool AcceptStep() {
    const std::optional<Executor> executor = AcceptKeyword<Executor>();
    if (!executor) return false;
    Step& step = program_.steps.emplace_back();
    step.executor = *executor;
    step.name = in_.ExpectName("the step's name");
    if (in_.Accept("warps")) step.warps = in_.ExpectCount();
    if (in_.Accept("producers")) step.producers = in_.ExpectCount();
    if (in_.Accept("resident")) step.resident_blocks = in_.ExpectCount();
    if (in_.Accept("beside")) step.beside = in_.ExpectCount();
    step.fixed = in_.Accept("fixed");
    in_.Expect("{");
    in_.ExpectEndOfLine();
    locals_.clear();
    while (const std::optional<Space> space = AcceptKeyword<Space>()) {
      step.buffers.push_back(ReadBuffer(*space));
      Remember(step.buffers.back(), locals_);
      in_.ExpectEndOfLine();
    }
    step.body = ReadUntilBrace(0);
    return true;
  }

  Block ReadBlock(int depth) {
    CheckNesting(in_, depth);
    in_.Expect("{");
    in_.ExpectEndOfLine();
    return ReadUntilBrace(depth);
  }

  Block ReadUntilBrace(int depth) {
    Block block;
    while (in_.At(Kind::kName)) {
      block.push_back(ReadStmt(depth));
      in_.ExpectEndOfLine();
    }
    if (!in_.Accept("}")) in_.FailExpecting("a statement or `}`");
    return block;
  }

  Stmt ReadStmt(int depth) {
    if (in_.Accept("for")) return ReadFor(depth);
    if (in_.Accept("if")) return ReadIf(depth);
    // Before the other keywords, which may also be the names of instructions and buffers.
    if (in_.NextIs("(")) return ReadCall();
    if (in_.NextIs("[")) return ReadAssign();
    if (in_.Accept("let")) return ReadLet();
    if (in_.Accept("matmul")) return ReadMatmul();
    if (in_.Accept("only")) return ReadMask();
    if (in_.Accept("compact")) return ReadCompact();
    if (in_.Accept("await")) return Await{in_.ExpectName("a buffer"), ReadPending()};
    if (const std::optional<SyncKind> kind = AcceptKeyword<SyncKind>()) return ReadSync(*kind);
    return ReadMap();
  }

  For ReadFor(int depth) {
    For loop{.variable = in_.ExpectName("the loop's variable")};
    in_.Expect("<");
    loop.extent = ReadExpr(in_);
    loop.kind = AcceptKeyword<LoopKind>().value_or(LoopKind::kSerial);
    if (in_.Accept("unroll")) loop.unroll = in_.ExpectCount();
    loop.body = ReadBlock(depth + 1);
    return loop;
  }

  If ReadIf(int depth) {
    If branch{.condition = ReadExpr(in_)};
    branch.kind = AcceptKeyword<BranchKind>().value_or(BranchKind::kPlain);
    branch.then = ReadBlock(depth + 1);
    if (in_.Accept("else")) branch.otherwise = ReadBlock(depth + 1);
    return branch;
  }

  Let ReadLet() {
    std::string variable = in_.ExpectName("a variable");
    in_.Expect("=");
    return {std::move(variable), ReadExpr(in_)};
  }

  Call ReadCall() {
    Call call{.instruction = in_.ExpectName("an instruction")};
    in_.Expect("(");
    ReadListUntil(")", [&] { call.operands.push_back(ReadOperand()); });
    return call;
  }

  Operand ReadOperand() {
    if (!in_.NextIs("[") || IsField(in_.token().text)) return {.index = ReadExpr(in_)};
    return ReadElement();
  }

  Operand ReadElement() {
    std::string buffer = in_.ExpectName("a buffer");
    in_.Expect("[");
    return {std::move(buffer), ReadExprBefore("]")};
  }

  Scalar ReadValue(const std::function<Scalar()>& read_input) {
    in_.Expect("=");
    return ReadFormula(in_, read_input, [this] { return ReadExpr(in_); });
  }

  Assign ReadAssign() {
    Operand out = ReadElement();
    return AssignOf(std::move(out), ReadValue([this] { return ReadElement(); }));
  }

  Matmul ReadMatmul() {
    Matmul matmul{.out = ReadView()};
    matmul.accumulate = in_.Accept("+=");
    if (!matmul.accumulate && !in_.Accept("=")) in_.FailExpecting("`=` or `+=`");
    matmul.a = ReadView();
    in_.Expect(",");
    matmul.b = ReadView();
    in_.Expect("order");
    matmul.order = in_.ExpectName("an order");
    matmul.packed = in_.Accept("packed");
    if (in_.Accept("using")) matmul.instruction = in_.ExpectName("an instruction");
    if (in_.Accept("stagger")) matmul.stagger = in_.ExpectCount();
    if (in_.Accept("times")) matmul.scale = in_.ExpectFloat();
    if (in_.Accept("split")) matmul.split = ReadSplit();
    return matmul;
  }

  Split ReadSplit() {
    const auto name = [this] { return in_.ExpectName("a part or a sum"); };
    const std::optional<Factor> factor = AcceptKeyword<Factor>();
    if (!factor) in_.FailExpecting("`tf32`, `f16`, `bf16` or `s8`");
    Split split{.factor = factor.value_or(Factor::kF32)};
    in_.Expect("planes");
    ReadList([&] { split.planes.push_back(name()); });
    in_.Expect("steps");
    split.steps = in_.ExpectCount();
    if (in_.Accept("sumsq")) split.sumsq = ReadView();
    in_.Expect("{");
    for (in_.ExpectEndOfLine(); in_.At(Kind::kName); in_.ExpectEndOfLine()) {
      if (in_.NextIs("=")) {
        Operand out{name()};
        (split.mmas.empty() ? split.on_load : split.promotion)
            .push_back(AssignOf(std::move(out), ReadValue([&] { return Operand{name()}; })));
        continue;
      }
      if (!split.promotion.empty()) in_.FailExpecting("an assignment or `}`");
      in_.Expect("mma");
      Split::Mma& mma = split.mmas.emplace_back(Split::Mma{.out = name()});
      in_.Expect("+=");
      mma.a = name();
      in_.Expect(",");
      mma.b = name();
    }
    in_.Expect("}");
    return split;
  }

  Mask ReadMask() {
    in_.Expect("where");
    return {ReadView()};
  }

  Compact ReadCompact() {
    Compact compact{.marks = ReadView()};
    in_.Expect("slots");
    compact.slots = in_.ExpectCount();
    if (in_.Accept("panel")) compact.panel = in_.ExpectCount();
    in_.Expect("else");
    compact.overflow = ReadView();
    return compact;
  }

  Sync ReadSync(SyncKind kind) {
    Sync sync{.kind = kind};
    if (in_.At(Kind::kName)) ReadList([&] { sync.ring.push_back(in_.ExpectName("a buffer")); });
    sync.pending = ReadPending();
    return sync;
  }

  int ReadPending() { return in_.Accept("pending") ? in_.ExpectCount() : 0; }

  Map ReadMap() {
    Map map = ReadMapping();
    if (in_.Accept("using")) map.instruction = in_.ExpectName("an instruction");
    map.async = in_.Accept("async");
    return map;
  }

  Map ReadMapping() {
    if (in_.Accept("zero")) return {.out = ReadView()};
    if (in_.Accept("copy")) {
      View out = ReadView();
      in_.Expect("<-");
      return MapOf(std::move(out), ReadView());
    }
    std::optional<Combiner> combiner;
    if (in_.Accept("reduce")) {
      combiner = AcceptKeyword<Combiner>();
      if (!combiner) in_.FailExpecting("`add`, `max`, `max.nan`, `absmax` or `or`");
    } else if (!in_.Accept("map")) {
      in_.FailExpecting("a statement or `}`");
    }
    View out = ReadView();
    Map map = MapOf(std::move(out), ReadValue([this] { return ReadView(); }));
    map.reduce = combiner;
    return map;
  }

  View ReadView() {
    View view{.buffer = in_.ExpectName("a buffer")};
    view.transposed = in_.Accept("'");
    if (in_.Accept("@")) view.stage = in_.Accept("(") ? ReadExprBefore(")") : in_.ExpectInteger();
    if (in_.Accept("[")) {
      view.ranges = {ReadRangeBefore(","), ReadRangeBefore("]")};
    } else if (const View* whole = FindWholeView(view.buffer)) {
      view.ranges = whole->ranges;
      if (view.transposed) std::swap(view.ranges[kRows], view.ranges[kCols]);
    } else {
      in_.Fail("no buffer is named " + view.buffer);
    }
    if (const std::string word(in_.token().text); word.starts_with('x')) {
      if (!absl::SimpleAtoi(word.substr(1), &view.width)) in_.FailExpecting("a width such as `x4`");
      in_.Advance();
    }
    return view;
  }

  Range ReadRangeBefore(const char* closer) {
    Range range{.origin = ReadExprBefore("+:"), .extent = ReadExpr(in_, kSum)};
    if (in_.Accept("by")) range.step = in_.ExpectCount();
    if (in_.Accept("run")) range.run = in_.ExpectCount();
    if (in_.Accept("<")) range.limit = ReadExpr(in_);
    in_.Expect(closer);
    return range;
  }

  Scanner& in_;
  Program program_;
  WholeViews globals_;
  WholeViews locals_;  // Of the step that is being read.
};

absl::Status CheckSize(std::string_view text) {
  if (text.size() <= kMaxTextBytes) return absl::OkStatus();
  return Invalid("the text has ", text.size(), " bytes; the limit is ", kMaxTextBytes);
}

}  // namespace

Program ReadProgram(Scanner& in, const PartListener& listener) {
  return Parser(in).ReadProgram(listener);
}

absl::StatusOr<Program> Parse(std::string_view text) {
  LORA_RETURN_IF_ERROR(CheckSize(text));
  Scanner in(text);
  Program program = ReadProgram(in, nullptr);
  if (!in.At(Kind::kEnd)) {
    in.FailExpecting(program.steps.empty() ? "a declaration or a step"
                                           : "`step`, `library` or `kernel`");
  }
  LORA_RETURN_IF_ERROR(in.status());
  return program;
}

absl::StatusOr<Expr> ParseExpr(std::string_view text) {
  LORA_RETURN_IF_ERROR(CheckSize(text));
  Scanner in(text);
  Expr expr = ReadExpr(in);
  if (!in.At(Kind::kEnd)) in.FailExpecting("the end of the expression");
  LORA_RETURN_IF_ERROR(in.status());
  return expr;
}

}  // namespace lora::ir
