lora_room_test(mcts lora_cli lora_mcts lora_profiler lora_emitter lora_transforms lora_ir)
add_dependencies(mcts_test mcts_cli)
target_compile_definitions(mcts_test PRIVATE LORA_MCTS_CLI="$<TARGET_FILE:mcts_cli>")
