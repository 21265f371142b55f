#include "ir/text/print.h"

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "ir/scalar.h"
#include "ir/text/keywords.h"
#include "ir/text/spell.h"
#include "ir/walk.h"

namespace lora::ir {
namespace {

using absl::StrAppend;
using absl::StrCat;

template <typename Items, typename Print>
std::string List(const Items& items, const Print& print) {
  return absl::StrJoin(items, ", ", [&](std::string* out, auto& item) { *out += print(item); });
}

// " <word> <value>", or nothing for the default.
std::string Attribute(const char* word, int value, int by_default) {
  return value == by_default ? "" : StrCat(" ", word, " ", value);
}

// " <word> <text>", or nothing where there is no text.
std::string Clause(const char* word, const std::string& text) {
  return text.empty() ? "" : StrCat(" ", word, " ", text);
}

std::string ModeText(const Mode& mode) {
  std::string text = StrCat(ToString(mode.extent), ":", ToString(mode.stride));
  if (mode.axis != Axis::kOffset) StrAppend(&text, " ", Keyword(mode.axis));
  return text;
}

std::string DimText(const std::vector<Mode>& modes) {
  return modes.size() == 1 ? ModeText(modes[0]) : StrCat("{", List(modes, ModeText), "}");
}

bool IsRowMajor(const Layout& layout) {
  const auto& [rows, cols] = layout.dims;
  return rows.size() == 1 && cols.size() == 1 &&
         layout.dims == Layout::RowMajor(rows[0].extent, cols[0].extent).dims;
}

std::string RangeText(const Range& range) {
  // An extent ends at the `<` of a limit, so one that binds no tighter than that needs parentheses.
  const Op op = range.extent.op();
  const bool loose = op >= Op::kXor && op != Op::kMin;
  std::string text =
      StrCat(ToString(range.origin), " +: ", loose ? "(" : "", ToString(range.extent),
             loose ? ")" : "", Attribute("by", range.step, 1), Attribute("run", range.run, 1));
  if (range.limit) StrAppend(&text, " < ", ToString(*range.limit));
  return text;
}

// `buffer` is null where it is not known.
std::string ViewText(const View& view, const Buffer* buffer) {
  std::string text = StrCat(view.buffer, view.transposed ? "'" : "");
  if (!view.stage.constant()) {
    StrAppend(&text, "@(", ToString(view.stage), ")");
  } else if (view.stage != Expr(0)) {
    StrAppend(&text, "@", ToString(view.stage));
  }
  if (buffer == nullptr || view.ranges != WholeView(*buffer, view.transposed).ranges) {
    StrAppend(&text, "[", List(view.ranges, RangeText), "]");
  }
  if (view.width != 1) StrAppend(&text, " x", view.width);
  return text;
}

std::string OperandText(const Operand& operand) {
  const std::string index = ToString(operand.index);
  if (!operand.buffer.empty()) return StrCat(operand.buffer, "[", index, "]");
  // An integer that starts with `r[i]` would read as a place in that buffer.
  const size_t name_end = index.find_first_of(" .([");
  return name_end != std::string::npos && index[name_end] == '[' ? StrCat("(", index, ")") : index;
}

std::string BufferText(const char* role, const Buffer& buffer) {
  std::string text = StrCat(role, " ", buffer.name, ToString(buffer.layout),
                            buffer.type == ElementType::kF32 ? "" : " ", Keyword(buffer.type),
                            Attribute("stages", buffer.stages, 1));
  if (buffer.byte_offset) StrAppend(&text, " at ", *buffer.byte_offset);
  return text;
}

class StepPrinter {
 public:
  StepPrinter(const Program& program, const Step& step) : program_(program), step_(step) {}

  std::string Text() && {
    Line(Keyword(step_.executor), " ", step_.name, Attribute("warps", step_.warps, 0),
         Attribute("producers", step_.producers, 0),
         Attribute("resident", step_.resident_blocks, 1), Attribute("beside", step_.beside, 0),
         step_.fixed ? " fixed" : "", " {");
    for (const Buffer& buffer : step_.buffers) {
      Line("  ", BufferText(Keyword(buffer.space), buffer));
    }
    PrintIndented(step_.body);
    Line("}");
    return std::move(text_);
  }

 private:
  template <typename... Parts>
  void Line(const Parts&... parts) {
    StrAppend(&text_, std::string(indent_, ' '), parts..., "\n");
  }

  std::string Tile(const View& view) const {
    return ViewText(view, FindBuffer(program_, step_, view.buffer));
  }

  void PrintIndented(const Block& block) {
    indent_ += 2;
    for (const Stmt& stmt : block) std::visit([this](auto& node) { Print(node); }, stmt.node());
    indent_ -= 2;
  }

  void Print(const For& loop) {
    Line("for ", loop.variable, " < ", ToString(loop.extent),
         loop.kind == LoopKind::kSerial ? "" : " ", Keyword(loop.kind),
         Attribute("unroll", loop.unroll, 1), " {");
    PrintIndented(loop.body);
    Line("}");
  }

  void Print(const If& branch) {
    Line("if ", ToString(branch.condition), branch.kind == BranchKind::kPlain ? "" : " ",
         Keyword(branch.kind), " {");
    PrintIndented(branch.then);
    if (!branch.otherwise.empty()) {
      Line("} else {");
      PrintIndented(branch.otherwise);
    }
    Line("}");
  }

  void Print(const Let& let) { Line("let ", let.variable, " = ", ToString(let.value)); }

  // `head` and `tail` surround `out = formula`.
  void Print(const std::string& head, const std::string& out, const Formula& formula,
             const std::vector<std::string>& inputs, const std::string& tail = "") {
    std::vector<std::string> integers;
    integers.reserve(formula.integers.size());
    for (const Expr& integer : formula.integers) integers.push_back(ToString(integer));
    const auto [lets, result] = Spell(formula, Language::kIr, out, inputs, integers);
    if (lets.empty()) return Line(head, out, " = ", result, tail);
    Line(head, out, " = {");
    for (const auto& let : lets) Line("  let ", let.name, " = ", let.value);
    Line("  ", result);
    Line("}", tail);
  }

  void Print(const Map& map) {
    const std::string tail = StrCat(Clause("using", map.instruction), map.async ? " async" : "");
    if (IsCopy(map)) return Line("copy ", Tile(map.out), " <- ", Tile(map.in[0]), tail);
    if (IsZero(map)) return Line("zero ", Tile(map.out), tail);
    std::vector<std::string> inputs;
    inputs.reserve(map.in.size());
    for (const View& view : map.in) inputs.push_back(Tile(view));
    Print(map.reduce ? StrCat("reduce ", Keyword(*map.reduce), " ") : "map ", Tile(map.out),
          map.formula, inputs, tail);
  }

  void Print(const Assign& assign, std::string (*text)(const Operand&) = OperandText) {
    std::vector<std::string> inputs;
    inputs.reserve(assign.in.size());
    for (const Operand& operand : assign.in) inputs.push_back(text(operand));
    Print("", text(assign.out), assign.formula, inputs);
  }

  void Print(const Matmul& matmul) {
    const std::string head =
        StrCat("matmul ", Tile(matmul.out), matmul.accumulate ? " += " : " = ", Tile(matmul.a),
               ", ", Tile(matmul.b), " order ", matmul.order, matmul.packed ? " packed" : "",
               Clause("using", matmul.instruction), Attribute("stagger", matmul.stagger, 0),
               matmul.scale == 1 ? "" : absl::StrFormat(" times %.9g", matmul.scale));
    if (!matmul.split) return Line(head);
    const Split& split = *matmul.split;
    Line(head, " split ", Keyword(split.factor), " planes ", absl::StrJoin(split.planes, ", "),
         " steps ", split.steps, split.sumsq ? " sumsq " + Tile(*split.sumsq) : "", " {");
    indent_ += 2;
    for (const Assign& part : split.on_load) Print(part, NameOf);
    for (const auto& [out, a, b] : split.mmas) Line("mma ", out, " += ", a, ", ", b);
    for (const Assign& update : split.promotion) Print(update, NameOf);
    indent_ -= 2;
    Line("}");
  }

  static std::string NameOf(const Operand& scalar) { return scalar.buffer; }

  void Print(const Mask& mask) { Line("only where ", Tile(mask.view)); }

  void Print(const Compact& compact) {
    Line("compact ", Tile(compact.marks), " slots ", compact.slots,
         Attribute("panel", compact.panel, 1), " else ", Tile(compact.overflow));
  }

  void Print(const Sync& sync) {
    Line(Keyword(sync.kind), sync.ring.empty() ? "" : " ", absl::StrJoin(sync.ring, ", "),
         Attribute("pending", sync.pending, 0));
  }

  void Print(const Await& await) {
    Line("await ", await.sums, Attribute("pending", await.pending, 0));
  }

  void Print(const Call& call) {
    Line(call.instruction, "(", List(call.operands, OperandText), ")");
  }

  const Program& program_;
  const Step& step_;
  std::string text_;
  int indent_ = 0;
};

}  // namespace

std::string ToString(const Program& program) {
  std::string text = StrCat("program ", program.name, " v", kTextVersion, " (",
                            absl::StrJoin(program.sizes, ", "), ")\n");
  if (!program.batch.empty()) StrAppend(&text, "batch ", program.batch, "\n");
  for (const OrderSite& site : program.orders) {
    StrAppend(&text, "order ", site.name, "(", ToString(site.rows), ", ", ToString(site.depth),
              ", ", ToString(site.cols), ")\n");
  }
  for (const Expr& condition : program.assumptions) {
    StrAppend(&text, "assume ", ToString(condition), "\n");
  }
  for (const Buffer& buffer : program.inputs) StrAppend(&text, BufferText("input", buffer), "\n");
  for (const Buffer& buffer : program.outputs) StrAppend(&text, BufferText("output", buffer), "\n");
  for (const Buffer& buffer : program.scratch) {
    StrAppend(&text, BufferText("scratch", buffer), "\n");
  }
  for (const Step& step : program.steps) text += StepPrinter(program, step).Text();
  return text;
}

std::string ToString(const Step& step) { return StepPrinter(Program(), step).Text(); }

std::string ToString(const View& view) { return ViewText(view, nullptr); }

std::string ToString(const Layout& layout) {
  const auto extent = [](const std::vector<Mode>& modes) { return ToString(modes[0].extent); };
  std::string text =
      StrCat("[", IsRowMajor(layout) ? List(layout.dims, extent) : List(layout.dims, DimText), "]");
  if (const auto& swizzle = layout.swizzle) {
    StrAppend(&text, " swizzle(", swizzle->bits, ", ", swizzle->base, ", ", swizzle->source, ")");
  }
  return text;
}

}  // namespace lora::ir
