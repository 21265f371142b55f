add_executable(journal_benchmark journal_benchmark.cc)
lora_expose_room(journal_benchmark PRIVATE test)
target_link_libraries(journal_benchmark PRIVATE lora_mcts)

# A fifth of the full size, which is enough to notice a reader that has become slow.
add_test(NAME JournalBenchmark COMMAND journal_benchmark 20000)
