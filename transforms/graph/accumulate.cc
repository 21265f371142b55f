#include "transforms/graph/accumulate.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "ir/status.h"
#include "ir/walk.h"
#include "transforms/support/edit.h"

namespace lora::transforms {
namespace {

// A map that is `rest`, with a + addend in place of a.
struct SumOfTwo {
  ir::Map addend;  // It reads b, and writes a.
  ir::Map rest;
};

// Empty if `map` reads a or b in any other way.
std::optional<SumOfTwo> FindSum(ir::Map map, const ir::View& a, const ir::View& b) {
  const ir::View placeholder;
  std::vector<ir::Term>& terms = map.formula.terms;
  const auto sum = std::ranges::find_if(terms, [&](const ir::Term& term) {
    if (!term.Applies("+")) return false;
    const ir::Term& left = terms[term.operands[0]];
    return left.kind == ir::Term::Kind::kInput && map.in[left.leaf] == a;
  });
  if (sum == terms.end()) return std::nullopt;
  const ir::Map addend = MapOf(a, TermOf(map, sum->operands[1]));
  if (std::ranges::count(addend.in, a) > 0 || std::ranges::count(addend.in, b) == 0)
    return std::nullopt;
  *sum = {.kind = ir::Term::Kind::kInput, .leaf = static_cast<uint32_t>(map.in.size())};
  map.in.push_back(placeholder);
  ir::Map rest = MapOf(map.out, Substitute(map.formula, {map.in.begin(), map.in.end()}));
  if (std::ranges::count(rest.in, a) + std::ranges::count(rest.in, b) > 0) return std::nullopt;
  std::ranges::replace(rest.in, placeholder, a);
  rest.reduce = map.reduce;
  return SumOfTwo{addend, rest};
}

}  // namespace

absl::StatusOr<ir::Program> Accumulate(ir::Program program, const std::string& step) {
  LORA_ASSIGN_OR_RETURN(ir::Step * found, FindOpenStep(program, step));
  ir::Block& body = found->body;
  absl::Status mismatch = Refusal("`", step, "` does not start by adding two GEMMs; see fuse");
  if (body.size() < 3) return mismatch;
  auto* first = body[0].As<ir::Matmul>();
  auto* second = body[1].As<ir::Matmul>();
  auto* sum = body[2].As<ir::Map>();
  if (first == nullptr || second == nullptr || sum == nullptr) return mismatch;
  std::optional<SumOfTwo> parts = FindSum(*sum, first->out, second->out);
  if (!parts) return mismatch;
  if (first->scale != 1 || second->scale != 1) return Refusal("a scaled GEMM shares no sums");

  std::erase_if(found->buffers,
                [&](const ir::Buffer& each) { return each.name == second->out.buffer; });
  std::ranges::replace(parts->addend.in, second->out, first->out);
  second->out = first->out;
  *sum = parts->rest;
  if (IsCopy(parts->addend)) {
    second->accumulate = true;
  } else {
    first->accumulate = true;
    std::swap(body[0], body[1]);
    body.insert(body.begin() + 1, parts->addend);
  }
  return program;
}

const PassOf<> kAccumulatePass({.name = "accumulate",
                                .phase = Phase::kAlgebra,
                                .summary = "have the second GEMM continue the first one's sums",
                                .preserves_bits = false},
                               [](const ir::Program& program, const Place& place, NoArgs,
                                  const ir::Target&) { return Accumulate(program, place.step); });

}  // namespace lora::transforms
