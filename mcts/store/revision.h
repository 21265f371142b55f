// Tells today's files and measurements from those of releases whose kernels had a fault.

#ifndef MCTS_STORE_REVISION_H_
#define MCTS_STORE_REVISION_H_

namespace lora::mcts {

// Raise it with a fix that every emitted file needs, and say why in CHANGELOG.md. A file of a lower
// revision is never kept for its speed. What names no revision has 0.
inline constexpr int kRevision = 1;

}  // namespace lora::mcts

#endif  // MCTS_STORE_REVISION_H_
