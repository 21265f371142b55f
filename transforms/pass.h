// A pass rewrites a program, or refuses to. It says what is legal; transforms/priors/ says what is
// promising.

#ifndef TRANSFORMS_PASS_H_
#define TRANSFORMS_PASS_H_

#include <any>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/program.h"
#include "ir/target.h"
#include "transforms/parameter.h"

namespace lora::transforms {

enum class Phase { kAlgebra, kBlocks, kCompute, kMemory, kCopies, kOverlap };

// Where a pass works: a step, and for some passes one of its GEMMs, named by its order.
struct Place {
  std::string step;
  std::string gemm;  // Empty for the step's first.
};

// A repair is a step that starts with a `compact`, and so has no fixed rows. Any other is dense.
enum class Serves { kAnyStep, kDenseSteps, kRepairs };

struct Pass {
  std::string name;
  Phase phase = Phase::kAlgebra;
  std::string summary;
  bool per_gemm = false;
  Serves serves = Serves::kAnyStep;
  bool preserves_bits = true;  // Under the assumptions that it adds.
  std::vector<Parameter> parameters;

  // PassOf fills these in.
  std::any defaults;
  std::function<absl::StatusOr<ir::Program>(const ir::Program&, const Place&, const std::any&,
                                            const ir::Target&)>
      rewrite;
};

// One application of a pass.
struct Move {
  const Pass* pass;
  Place place;
  std::any arguments;  // The pass's struct.

  // Null for a move of a pass with other arguments.
  template <typename Args>
  const Args* As() const {
    return std::any_cast<Args>(&arguments);
  }
};

using Trace = std::vector<Move>;

struct NoArgs {};

template <typename Args = NoArgs>
struct PassOf : Pass {
  // `typed` is called with a program, a Place, an Args and a target.
  template <typename Rewrite>
  PassOf(Pass description, Rewrite typed) : Pass(std::move(description)) {
    defaults = Args{};
    rewrite = [=](const ir::Program& program, const Place& place, const std::any& arguments,
                  const ir::Target& target) {
      return typed(program, place, std::any_cast<const Args&>(arguments), target);
    };
  }

  // Makes a move: `kTileBlocksPass({"main"}, {.m = 128, .n = 256})`.
  Move operator()(Place place, Args arguments = {}) const {
    return {this, std::move(place), arguments};
  }
};

}  // namespace lora::transforms

#endif  // TRANSFORMS_PASS_H_
