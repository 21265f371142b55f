// Runs tile operations, for which a buffer is a plain matrix whoever holds its elements.

#ifndef IR_INTERPRETER_TILES_H_
#define IR_INTERPRETER_TILES_H_

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/case.h"
#include "ir/interpreter/interpret.h"
#include "ir/interpreter/memory.h"
#include "ir/program.h"

namespace lora::ir::interpreter {

// Element (i, j) lies at offsets[kRows][i] + offsets[kCols][j].
using Offsets = std::array<std::vector<int64_t>, 2>;

absl::StatusOr<Offsets> OffsetsOf(const Layout& layout, const Case& values);

// The memory that one step sees.
class TileMachine {
 public:
  // The arguments must outlive the machine.
  TileMachine(const Program& program, const Step& step, const Case& values, Tensors& globals)
      : program_(program), step_(step), values_(values), globals_(globals) {}

  // Poisons shared memory and registers.
  void StartBlock();

  absl::Status Run(const Map& map, const Sizes& variables);
  absl::Status Run(const Matmul& matmul, const Sizes& variables);
  absl::Status Run(const Compact& compact, const Sizes& variables);

  // Whether the statements after `mask` are to run.
  absl::StatusOr<bool> Enter(const Mask& mask, const Sizes& variables);

  void Commit() { in_flight_.Commit(); }
  void Wait(int64_t pending);

 private:
  struct Tile;

  // Which elements of its global outputs a step or a block writes.
  struct Selection {
    std::array<int64_t, 2> extents;
    std::vector<float> mask;  // Row-major.
  };

  absl::StatusOr<Tile> Resolve(const View& view, const Sizes& variables);
  absl::StatusOr<Tile> ResolveOutput(const View& view, const Sizes& variables);
  absl::Status RunSplit(const Matmul& matmul, const Sizes& variables);
  absl::Status RunStaggered(const Matmul& matmul, const Sizes& variables);

  const Program& program_;
  const Step& step_;
  const Case& values_;
  Tensors& globals_;
  // Both are filled as buffers are first used.
  Tensors locals_;
  std::map<std::string, Offsets> offsets_;
  InFlight<std::pair<float*, float>> in_flight_;
  std::optional<Selection> selection_;  // Without one, it writes them all.
};

}  // namespace lora::ir::interpreter

#endif  // IR_INTERPRETER_TILES_H_
