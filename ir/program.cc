#include "ir/program.h"

namespace lora::ir {

Stmt::Stmt() = default;
Stmt::Stmt(const Stmt& other) = default;
Stmt::Stmt(Stmt&& other) noexcept = default;
Stmt& Stmt::operator=(const Stmt& other) = default;
Stmt& Stmt::operator=(Stmt&& other) noexcept = default;
Stmt::~Stmt() = default;

bool Stmt::operator==(const Stmt& other) const { return node() == other.node(); }

// Spelt out because clang-tidy 14 crashes on defaulting these outside their classes.
bool For::operator==(const For& other) const {
  return variable == other.variable && extent == other.extent && kind == other.kind &&
         unroll == other.unroll && body == other.body;
}

bool If::operator==(const If& other) const {
  return condition == other.condition && then == other.then && otherwise == other.otherwise &&
         kind == other.kind;
}

}  // namespace lora::ir
