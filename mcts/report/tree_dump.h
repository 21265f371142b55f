// Shows a search's trees, rebuilt from its journal entries: so a killed run can be shown too.

#ifndef MCTS_REPORT_TREE_DUMP_H_
#define MCTS_REPORT_TREE_DUMP_H_

#include <string>
#include <vector>

#include "mcts/store/journal.h"

namespace lora::mcts {

enum class TreeFormat {
  kText,  // A few screens: the winners' paths, and the chief branches off them.
  kDot,   // Every node, for Graphviz.
  kJson,  // Every node.
};

// `entries` are those of one run, and at least one.
std::string DumpTrees(const Entries& entries, TreeFormat format);

}  // namespace lora::mcts

#endif  // MCTS_REPORT_TREE_DUMP_H_
