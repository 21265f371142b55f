lora_room_test(mcts lora_cli)
add_dependencies(mcts_test mcts_cli)
target_compile_definitions(mcts_test PRIVATE LORA_MCTS_CLI="$<TARGET_FILE:mcts_cli>")
