#include "ir/verify/scope.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "ir/status.h"

namespace lora::ir {

absl::Status Scope::Declare(const std::string& name, Kind kind) {
  LORA_RETURN_IF_ERROR(CheckName(name));
  if (!names_.emplace(name, kind).second) return Invalid("`", name, "` is declared twice");
  return absl::OkStatus();
}

absl::Status Scope::DeclareOrder(const std::string& name) {
  LORA_RETURN_IF_ERROR(CheckName(name));
  if (HasOrder(name)) return Invalid("the order `", name, "` is declared twice");
  for (const char* field : {".arithmetic", ".chains", ".seams", ".alignment"}) {
    names_[name + field] = Kind::kVariable;
  }
  names_[name + ".bounds"] = Kind::kTable;
  return absl::OkStatus();
}

bool Scope::HasOrder(const std::string& name) const { return Is(name + ".bounds", Kind::kTable); }

absl::Status Scope::Check(const Expr& expr, bool may_load_buffers) const {
  if (expr.is_binary()) {
    LORA_RETURN_IF_ERROR(Check(expr.lhs(), may_load_buffers));
    return Check(expr.rhs(), may_load_buffers);
  }
  if (expr.op() == Op::kLoad) {
    const bool buffer = Is(expr.name(), Kind::kLoadableBuffer);
    if (!buffer && !Is(expr.name(), Kind::kTable)) {
      return Invalid("`", expr.name(), "` is not a table, a global buffer or an int register");
    }
    if (buffer && !may_load_buffers) {
      return Invalid("only an if or a let in a thread loop may load `", ToString(expr), "`");
    }
    return Check(expr.lhs(), may_load_buffers);
  }
  if (expr.constant() || Is(expr.name(), Kind::kVariable) || Is(expr.name(), Kind::kUnrolled)) {
    return absl::OkStatus();
  }
  return Invalid("`", expr.name(), "` is not a size, a variable or an order's field in scope");
}

bool Scope::IsConstantOnceUnrolled(const Expr& expr) const {
  const std::set<std::string> names = Names(expr);
  return std::all_of(names.begin(), names.end(),
                     [this](const std::string& name) { return Is(name, Kind::kUnrolled); });
}

bool Scope::Is(const std::string& name, Kind kind) const {
  const auto found = names_.find(name);
  return found != names_.end() && found->second == kind;
}

absl::Status CheckName(const std::string& name) {
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (name.empty() || absl::ascii_isdigit(name[0]) ||
      !std::all_of(name.begin(), name.end(), allowed)) {
    return Invalid("`", name, "` is not a name: use letters, digits and underscores");
  }
  return absl::OkStatus();
}

}  // namespace lora::ir
