#include "emitter/entry.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "emitter/kernel.h"

namespace lora::emitter {
namespace {

// $0: the sizes; $1: the orders; $2: the plan's namespace.
constexpr char kWithOrders[] = R"(namespace entry {

template <auto kFunction>
auto WithOrders(const lora::runtime::Call& call) {
  using lora::ir::Arithmetic, lora::ir::Order;
$0  const Order orders[] = {
$1  };
  return kFunction({call.sizes, orders, call.buffers, call.stream, call.host});
}

const lora::runtime::Plan kPlan = {WithOrders<$2::Unmet>, WithOrders<$2::Run>};

}  // namespace entry
)";

}  // namespace

std::string EmitEntry(const std::string& plan) {
  return absl::StrCat(
      "\nextern \"C\" __attribute__((visibility(\"default\")))\n"
      "const lora::runtime::Plan* lora_plan() { return &",
      plan, "::kPlan; }\n");
}

std::string EmitEntryWithOrders(const ir::Problem& problem, const std::string& plan, bool tf32) {
  std::set<std::string> used;
  std::string orders;
  for (const ir::OrderSite& site : problem.root.orders) {
    used.merge(Variables(site.depth));
    absl::StrAppend(&orders, "      Order::OneChain(Arithmetic(",
                    problem.ArithmeticOf(site.name, tf32), "), ", ir::ToString(site.depth),
                    "),  // ", site.name, "\n");
  }
  std::string sizes;
  for (size_t i = 0; i < problem.root.sizes.size(); ++i) {
    const std::string& name = problem.root.sizes[i];
    if (used.contains(name))
      absl::StrAppend(&sizes, "  const int ", name, " = call.sizes[", i, "];\n");
  }
  return absl::Substitute(kWithOrders, sizes, orders, plan) + EmitEntry("entry");
}

}  // namespace lora::emitter
