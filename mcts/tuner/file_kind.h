// All that a tuning run does differently for the two kinds of file. An extension holds plans for
// each class of sizes, and chooses where it runs. A file of one plan is built for the GPU at hand,
// and serves every size.

#ifndef MCTS_TUNER_FILE_KIND_H_
#define MCTS_TUNER_FILE_KIND_H_

#include "mcts/tuner/variants.h"

namespace lora::mcts {

struct FileKind {
  const char* prefix;                     // Of the file's default name.
  std::vector<profiler::MathMode> modes;  // By default.
  int sampled_sizes;                      // Surveyed beside the quoted ones.
  bool races_reference;  // Where it runs, it times its plans against the reference.
  decltype(&Classify) classify;
  std::vector<Ranking> (*trees_of)(const SearchSpace& space, const SizeClass& size_class);
  decltype(&SelectVariants) select;
};

const FileKind& FileKindOf(const ir::Problem& problem);

// Those that can finish the prefix. If none can, the error says why.
absl::StatusOr<std::vector<Ranking>> TreesOf(const SearchSpace& space, const SizeClass& size_class);

// Asks the profiler for the reference's orders at `sizes`, and adds them to `survey`.
absl::Status Extend(Survey& survey, profiler::Profiler& profiler, const profiler::Workload& sizes);

// The classes of `sizes` alone. The heaviest comes first.
absl::StatusOr<std::vector<SizeClass>> SurveyClasses(const ir::Problem& problem,
                                                     profiler::Profiler& profiler,
                                                     const profiler::Workload& sizes);

}  // namespace lora::mcts

#endif  // MCTS_TUNER_FILE_KIND_H_
