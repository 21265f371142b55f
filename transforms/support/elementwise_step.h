// Writes an open step in which every element is computed on its own, through tiles in registers.

#ifndef TRANSFORMS_SUPPORT_ELEMENTWISE_STEP_H_
#define TRANSFORMS_SUPPORT_ELEMENTWISE_STEP_H_

#include <string>
#include <utility>

#include "ir/program.h"
#include "transforms/support/edit.h"

namespace lora::transforms {

class ElementwiseStep {
 public:
  ElementwiseStep(const ir::Program& program, std::string name, ir::Coordinates shape)
      : program_(program), shape_(std::move(shape)), step_{.name = std::move(name)} {}

  void Set(const ir::View& out, const ir::Scalar& value) { Add(MapOf(out, value)); }

  // The same to a new tile, which it returns.
  ir::View Let(const std::string& name, const ir::Scalar& value) {
    const ir::Layout layout = ir::Layout::RowMajor(shape_[ir::kRows], shape_[ir::kCols]);
    ir::View tile = Declare(program_, step_, {name, ir::Space::kRegister, layout});
    Set(tile, value);
    return tile;
  }

  // Appends `loop`, with whatever `fill(variable)` appends as its body.
  template <typename Fill>
  void For(ir::For loop, const Fill& fill) {
    ir::Block outer = std::exchange(step_.body, {});
    fill(ir::Expr::Symbol(loop.variable));
    loop.body = std::exchange(step_.body, std::move(outer));
    Add(std::move(loop));
  }

  void Add(ir::Stmt stmt) { step_.body.push_back(std::move(stmt)); }

  const ir::Coordinates& shape() const { return shape_; }
  ir::Step Finish() { return std::move(step_); }

 private:
  const ir::Program& program_;
  const ir::Coordinates shape_;
  ir::Step step_;
};

}  // namespace lora::transforms

#endif  // TRANSFORMS_SUPPORT_ELEMENTWISE_STEP_H_
