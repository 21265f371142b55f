// The files of page/ as one text, which embed.cmake makes at build time.

#ifndef MCTS_REPORT_PAGE_TEMPLATE_H_
#define MCTS_REPORT_PAGE_TEMPLATE_H_

namespace lora::mcts {

extern const char kPageTemplate[];  // Holds `@DATA@` once, where the run's JSON goes.

}  // namespace lora::mcts

#endif  // MCTS_REPORT_PAGE_TEMPLATE_H_
