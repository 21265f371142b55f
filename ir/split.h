// The sizes and the names that follow from a Split.
//
//   matmul acc = A, B order main packed split f16 planes high, low steps 2 sumsq acc_sumsq {
//     mma partial += low, high
//     mma partial += high, low
//     mma partial += high, high
//     sum = sum + partial
//     sumsq = fma(sum, sum, sumsq)
//   }

#ifndef IR_SPLIT_H_
#define IR_SPLIT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "ir/program.h"

namespace lora::ir {

inline constexpr char kSum[] = "sum";
inline constexpr char kSumsq[] = "sumsq";

// Packed rows are padded to whole cache lines of so many words.
inline constexpr int kPackedLine = 32;

// Along k.
int StepWords(const Split& split);
inline int IntervalWords(const Split& split) { return split.steps * StepWords(split); }
inline int StepTerms(const Split& split) { return kMmaWords * PerWord(split.factor); }

// The words to which operands and chains are padded.
int PackedLine(const Split& split);

// The first word of the first whole line from `term` on.
Expr PackedBound(const Split& split, const Expr& term);

// The planes, and then the parts that are computed from them.
std::vector<std::string> Parts(const Split& split);

// "sum", "sumsq", and then the partial sums.
std::vector<std::string> Sums(const Split& split);
inline constexpr int kFirstPartial = 2;

// The position of `name`, or the size of `names` if it is not there.
int IndexOf(const std::vector<std::string>& names, const std::string& name);

// Whether its statements use only what they may.
absl::Status CheckSplit(const Split& split);

}  // namespace lora::ir

#endif  // IR_SPLIT_H_
