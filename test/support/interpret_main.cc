// For Python's tests: lora_interpret PROBLEM_FILE TRACE runs a problem's root at its least size, or
// else its lowered trace for sm_86. It reads the inputs as floats, and writes the first output.

#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "ir/interpreter/interpret.h"
#include "ir/problem/file.h"
#include "ir/status.h"
#include "transforms/lowering/lower.h"
#include "transforms/move.h"
#include "transforms/registry.h"

namespace lora {
namespace {

absl::Status InterpretFile(const std::string& path, const std::string& trace) {
  std::stringstream text;
  text << std::ifstream(path).rdbuf();
  LORA_ASSIGN_OR_RETURN(const ir::Problem problem, ir::ParseProblem(text.str(), path));
  LORA_ASSIGN_OR_RETURN(const ir::Case values,
                        problem.FreeCase(problem.SizesAt(problem.least_d), /*tf32=*/false));
  ir::Program program = problem.root;
  if (!trace.empty()) {
    LORA_ASSIGN_OR_RETURN(const ir::Target target, ir::FindTarget("sm_86"));
    LORA_ASSIGN_OR_RETURN(const transforms::Trace moves, transforms::ParseTrace(trace));
    LORA_ASSIGN_OR_RETURN(program, transforms::Apply(program, moves, target));
    LORA_ASSIGN_OR_RETURN(program, transforms::Lower(program, target));
  }
  ir::Tensors inputs;
  for (const ir::Buffer& buffer : program.inputs) {
    LORA_ASSIGN_OR_RETURN(const int64_t span,
                          ir::Evaluate(program.Items() * buffer.layout.Span(), values));
    std::vector<float>& data = inputs[buffer.name] = std::vector<float>(span);
    std::cin.read(reinterpret_cast<char*>(data.data()), span * sizeof(float));
  }
  if (!std::cin || std::cin.peek() != EOF) return Invalid("the inputs have another size");
  LORA_ASSIGN_OR_RETURN(const ir::Tensors outputs, ir::Interpret(program, values, inputs));
  const std::vector<float>& result = outputs.at(program.outputs[0].name);
  std::cout.write(reinterpret_cast<const char*>(result.data()), result.size() * sizeof(float));
  return absl::OkStatus();
}

}  // namespace
}  // namespace lora

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const absl::Status status = lora::InterpretFile(argv[1], argv[2]);
  std::cerr << status.message();
  return status.ok() ? 0 : 1;
}
