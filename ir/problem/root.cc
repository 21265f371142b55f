#include "ir/problem/root.h"

#include <algorithm>
#include <array>
#include <set>
#include <string>

#include "absl/strings/match.h"
#include "ir/library/call.h"
#include "ir/ops/operation.h"
#include "ir/status.h"
#include "ir/verify/declarations.h"
#include "ir/verify/verify.h"
#include "ir/walk.h"

namespace lora::ir {
namespace {

constexpr size_t kMostOfAKind = 64;

// Sizes, orders and buffers keep their names in CUDA, beside these of C++, passes and the emitter.
constexpr char kReserved[] =
    " and auto bool break case char class const default delete do double else false float for if"
    " int long new not operator or return short signed struct switch template this true using void"
    " while xor at call dispatcher error inputs lora max min outputs rt shared sizes slot std"
    " a_computed a_run a_slot a_terms acquired awaited b_computed b_run b_slot b_terms batch block"
    " bm bn chain ci cj col row column column_warp dealt_key e empty first_block folded flag full "
    "greatest"
    " group group_rows group_top half has_row i in_group inf item j kStageBytes kStages kk kt lane"
    " list listed listed_row listed_rows marked_rows marks member nan other_lanes pair part"
    " partial position released result round rows_before rows_in_all run sample seen slice slots"
    " sort_key sort_keys sort_rank stage step strip sum_slot tally term thread turn vector warp"
    " warp_group wave word raise_to set_bits ";
// Lowering makes up names with these ends, and may number them.
constexpr std::array kReservedEnds = {"_index", "_iteration", "_offset", "_part", "_stage"};

absl::Status CheckNames(const Program& root) {
  std::vector<std::string> names = root.sizes;
  for (const OrderSite& site : root.orders) names.push_back(site.name);
  for (const Buffer& buffer : Globals(root)) names.push_back(buffer.name);
  std::set<std::string> seen;
  for (const std::string& name : names) {
    const std::string stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    const bool made_up =
        stem.starts_with("fetched") || stem == "broadcast" || stem == "loaded" ||
        stem == "offset" || stem == "index" ||
        std::ranges::any_of(kReservedEnds, [&](const char* end) { return stem.ends_with(end); });
    const bool is_function = std::ranges::count(Operations(), name, &Operation::cuda) > 0;
    if (made_up || is_function || absl::StrContains(kReserved, " " + name + " ")) {
      return Invalid("the emitted code needs the name `", name, "`; choose another");
    }
    if (!seen.insert(name).second) return Invalid("`", name, "` is declared twice");
  }
  return absl::OkStatus();
}

bool IsInput(const Program& root, const Buffer& buffer) {
  return std::ranges::count(root.inputs, buffer) > 0;
}

absl::Status CheckBuffer(const Program& root, const Buffer& buffer) {
  for (const int dim : {kRows, kCols}) {
    const Expr extent = buffer.layout.Extent(dim);
    if (extent.is_binary())
      return Invalid("an extent is a size or a number, not ", ToString(extent));
  }
  const std::vector<int> dims = TensorDims(buffer);
  const bool scalar = buffer.layout.IsBroadcast(kRows) && buffer.layout.IsBroadcast(kCols);
  if (dims.empty() && !scalar)
    return Invalid("the layout is not [m, n], [m:1, n:m], [m:0, n:1], [m:1, n:0] or [m:0, n:0]");
  if (scalar && !IsInput(root, buffer)) return Invalid("only an input may be a scalar");
  if (!IsInput(root, buffer) && dims == std::vector{kCols, kRows}) {
    return Invalid("only an input may be column-major");
  }
  return Require(buffer.type == Globals(root).front().type, "all buffers must have one type");
}

// The order is probed at its own extents, and kernels trust its bounds.
absl::Status CheckOrder(const Program& root, const Matmul& gemm) {
  const OrderSite own{gemm.order, gemm.a.ranges[kRows].extent, gemm.a.ranges[kCols].extent,
                      gemm.b.ranges[kCols].extent};
  return Require(std::ranges::count(root.orders, own) > 0, "this GEMM needs `order ", own.name, "(",
                 ToString(own.rows), ", ", ToString(own.depth), ", ", ToString(own.cols), ")`");
}

// `defined` holds the buffers that have values, and the orders that have a GEMM.
absl::Status CheckStep(const Program& root, const Step& step, std::set<std::string>& defined) {
  if (step != Step{.name = step.name, .body = step.body} || step.body.size() != 1) {
    return Invalid("a root has only plain `step`s of one statement each");
  }
  LORA_ASSIGN_OR_RETURN(const LibraryCall call, LibraryCallOf(root, step.body[0]));
  size_t matrices = 0;
  for (const View& view : call.in) {
    if (!defined.contains(view.buffer)) return Invalid("no earlier step writes ", view.buffer);
    matrices += TensorDims(*FindGlobal(root, view.buffer)).size() == 2;
  }
  if (call.out.transposed) return Invalid("a result cannot be transposed");
  if (!defined.insert(call.out.buffer).second) return Invalid(call.out.buffer, " is written twice");
  const auto* gemm = step.body[0].As<Matmul>();
  const bool reduces = gemm == nullptr && step.body[0].As<Map>()->reduce;
  if (!reduces && TensorDims(*FindGlobal(root, call.out.buffer)).size() == 1) {
    return Invalid("only a reduction writes a vector");
  }
  if (gemm == nullptr)
    return Require(matrices > 0, "a map must read a matrix, not only vectors and scalars");
  if (matrices < call.in.size())
    return Invalid("a GEMM cannot read a broadcast vector or a scalar");
  if (!defined.insert(gemm->order).second) return Invalid("each GEMM needs an order of its own");
  return CheckOrder(root, *gemm);
}

}  // namespace

std::vector<int> TensorDims(const Buffer& buffer) {
  const Layout& layout = buffer.layout;
  const Expr rows = layout.Extent(kRows);
  const Expr cols = layout.Extent(kCols);
  if (layout == Layout::RowMajor(rows, cols)) return {kRows, kCols};
  if (layout == Layout::RowMajor(cols, rows).Transposed()) return {kCols, kRows};
  if (layout == Layout::Strided({rows, 0}, {cols, 1})) return {kCols};
  if (layout == Layout::Strided({rows, 1}, {cols, 0})) return {kRows};
  return {};
}

std::vector<Expr> TensorShape(const Buffer& buffer) {
  std::vector<Expr> shape;
  for (const int dim : TensorDims(buffer)) shape.push_back(buffer.layout.Extent(dim));
  return shape;
}

absl::Status CheckRoot(const Program& root) {
  const std::vector<Buffer> buffers = Globals(root);
  if (std::max({root.sizes.size(), root.orders.size(), buffers.size()}) > kMostOfAKind) {
    return Invalid("a root has at most ", kMostOfAKind, " sizes, orders and buffers each");
  }
  if (!root.assumptions.empty()) return Invalid("a root assumes nothing");
  LORA_RETURN_IF_ERROR(Verify(root));
  LORA_RETURN_IF_ERROR(CheckNames(root));
  for (const Buffer& buffer : buffers) {
    LORA_RETURN_IF_ERROR(Within("buffer", buffer.name, CheckBuffer(root, buffer)));
  }
  std::set<std::string> defined;
  for (const Buffer& input : root.inputs) defined.insert(input.name);
  for (const Step& step : root.steps) {
    LORA_RETURN_IF_ERROR(Within("step", step.name, CheckStep(root, step, defined)));
  }
  return absl::OkStatus();
}

absl::Status CheckUse(const Program& root, const Buffer& buffer) {
  // A root writes a buffer once, and before it reads it.
  int mentions = 0;
  for (const Step& step : root.steps) {
    ForEachView(step.body, [&](const View& view) { mentions += view.buffer == buffer.name; });
  }
  const bool is_scratch = std::ranges::count(root.scratch, buffer) > 0;
  if (mentions == 0 && !IsInput(root, buffer)) return Invalid("no step writes ", buffer.name);
  return Require(mentions > (is_scratch ? 1 : 0), "no step reads ", buffer.name);
}

}  // namespace lora::ir
