// Groups sizes by what a plan may assume of them, so that one plan serves each group.

#ifndef MCTS_EVALUATE_SIZE_CLASS_H_
#define MCTS_EVALUATE_SIZE_CLASS_H_

#include <map>

#include "ir/problem/problem.h"
#include "profiler/profiler.h"

namespace lora::mcts {

// The reference's orders at each size d, in one math mode.
using Survey = std::map<int64_t, ir::Case>;

// Sizes that agree in the arithmetic of each order, in whether everything is a multiple of 4, and
// in whether the main GEMM is one chain, has chains, or has seams.
struct SizeClass {
  std::string name;  // An identifier, such as "fp32_aligned_chains".
  profiler::MathMode mode = profiler::MathMode::kFp32;
  Survey members;
  std::vector<ir::Case> cases;    // What its plans must serve.
  std::vector<int64_t> quoted;    // The members at which speed is quoted.
  std::vector<int64_t> workload;  // Where trials are timed.
  double weight = 0;              // 1 for each quoted size, and a little for its part of the range.
  bool library_only = false;      // The main GEMM's order is unknown, so no kernel can follow it.
  // It assumes the least of the fp32 classes with its arithmetic, and `cases` holds theirs too: its
  // plan is the one that serves every size.
  bool general = false;
};

// About `count` sizes of the problem's range, none of them quoted, in random order.
std::vector<int64_t> SampleSizes(const ir::Problem& problem, int count, uint64_t seed);

// The heaviest class comes first.
std::vector<SizeClass> Classify(const ir::Problem& problem, profiler::MathMode mode,
                                const Survey& survey, const std::vector<int64_t>& quoted);

// A general class as any other, whose plans need serve only its members.
SizeClass ForMembersOnly(SizeClass size_class);

// Just one, for a plan that has to serve every d.
std::vector<SizeClass> ClassOfEverySize(const ir::Problem& problem, profiler::MathMode mode,
                                        const Survey& survey, const std::vector<int64_t>& quoted);

}  // namespace lora::mcts

#endif  // MCTS_EVALUATE_SIZE_CLASS_H_
