// What every searched pass tells the registry and the search about itself.

#ifndef TRANSFORMS_PASS_H_
#define TRANSFORMS_PASS_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/case.h"
#include "ir/program.h"
#include "ir/target.h"

namespace lora::transforms {

enum class Phase { kAlgebra, kBlocks, kCompute, kMemory, kCopies, kOverlap };

// Where a pass works: a step, and for some passes one of its products, named by its order.
struct Place {
  std::string step;
  std::string product;  // Empty for the step's first.
};

struct Parameter {
  std::string name;
  std::string fallback;            // Stored traces rely on it, so it never changes.
  std::vector<std::string> words;  // The values it takes; none for a number.
  int greatest = 1024;
};

// A value for every parameter: a number, or the position of a word in its list.
using Arguments = std::map<std::string, int>;

// How far a result may lie from the reference's. With none, no approximating move is offered.
struct Tolerance {
  double rtol = 0;
  double atol = 0;
  bool by_norm = false;  // Only the norm of the error counts, and no single output.
};

// What a search knows of the calls to come. Only offers see it, so a trace replays without it.
struct Context {
  const ir::Target& target;
  const std::vector<ir::Case>& cases;
  Tolerance tolerance;
};

// The moves worth trying at a place. Weights are relative guesses at how often each is the best.
struct Offer {
  struct Option {
    double weight;
    Arguments arguments;
  };
  double skip_weight = 0;  // Of making no move. Zero if the schedule cannot do without one.
  std::vector<Option> options;
};

struct Pass {
  std::string name;
  Phase phase = Phase::kAlgebra;
  std::string summary;
  bool per_product = false;
  bool preserves_bits = true;  // Under the assumptions that it adds.
  std::vector<Parameter> parameters;
  std::function<Offer(const ir::Program&, const Place&, const Context&)> offer;
  std::function<absl::StatusOr<ir::Program>(const ir::Program&, const Place&, const Arguments&,
                                            const ir::Target&)>
      apply;
};

}  // namespace lora::transforms

#endif  // TRANSFORMS_PASS_H_
