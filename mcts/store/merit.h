// What an emitted file was made for, and how fast it is. The file carries this record at its foot,
// so it is known wherever the file goes, and whatever becomes of the work folder.

#ifndef MCTS_STORE_MERIT_H_
#define MCTS_STORE_MERIT_H_

#include "ir/problem/problem.h"
#include "mcts/store/journal.h"

namespace lora::mcts {

struct Merit {
  std::string gpu;  // Empty if nothing was measured.
  std::string arch;
  std::string toolchain;
  bool no_library = false;
  std::map<std::string, double> speedups;  // By `SpeedupKey`. Empty if they are not known.
  double rtol = 0;                         // Both are zero for an exact file.
  double atol = 0;
  std::string problem;  // Empty for the default one.
  int revision = kRevision;
};

// What tells a problem from others in journals and records: nothing for the LoRA operator, a
// layer's flags, or else a name and a hash. Tolerances are recorded apart, and are no part of it.
std::string IdOf(ir::Problem problem);

// With no speedups yet.
Merit MeritOn(const profiler::Platform& platform, const ir::Problem& problem, bool no_library);

std::string SpeedupKey(profiler::MathMode mode, int64_t d);  // "fp32/4096".

// The speed of `ours` over that of `theirs`, at every size that either was made for.
double RelativeSpeed(const Merit& ours, const Merit& theirs);

std::string WithRecord(const std::string& text, const Merit& merit);

// The JSON at the foot of a file; nothing if it has no foot.
std::optional<std::string> RecordIn(const std::string& text);

// Nothing for a record that is damaged, or of an unknown version.
std::optional<Merit> ParseRecord(const std::string& json);

}  // namespace lora::mcts

#endif  // MCTS_STORE_MERIT_H_
