lora_room(mcts
  SOURCES *.cc search/*.cc
  LINKS lora_profiler lora_emitter lora_transforms lora_ir absl::time nlohmann_json::nlohmann_json)

add_library(lora_cli STATIC cli/apply.cc cli/flags.cc)
target_link_libraries(lora_cli PUBLIC lora_mcts)

add_executable(mcts_cli cli/main.cc)
target_link_libraries(mcts_cli PRIVATE lora_cli)
