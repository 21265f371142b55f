// The comments that lead a reader through a lowered kernel.

#ifndef EMITTER_HEADINGS_H_
#define EMITTER_HEADINGS_H_

#include <functional>
#include <map>
#include <string>

#include "ir/ops/instruction.h"
#include "ir/program.h"

namespace lora::emitter {

// Calls `visit` for every operand in `block` that is elements of a buffer. A call's reads come
// first.
void ForEachAccess(const ir::Block& block,
                   const std::function<void(const std::string& buffer, ir::Access)>& visit);

// Where a loop's data comes from and goes to, "Y <- acc, low"; empty unless that is simple.
std::string DataFlow(const ir::For& loop);

// The statements that open the producer's part, the consumers', the main loop and the epilogue.
std::multimap<const ir::Stmt*, std::string> Sections(const ir::Step& kernel);

}  // namespace lora::emitter

#endif  // EMITTER_HEADINGS_H_
