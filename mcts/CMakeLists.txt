lora_room(mcts
  SOURCES *.cc search/*.cc
  LINKS lora_profiler lora_emitter lora_transforms lora_ir absl::time nlohmann_json::nlohmann_json)

add_library(lora_cli STATIC cli/apply.cc cli/compiled.cc cli/flags.cc cli/replay.cc)
set_source_files_properties(cli/compiled.cc PROPERTIES COMPILE_DEFINITIONS
  "LORA_PYTHON=\"${LORA_PYTHON}\";LORA_PYTHON_FOLDER=\"${PROJECT_SOURCE_DIR}/python\"")
target_link_libraries(lora_cli PUBLIC lora_mcts)

add_executable(mcts_cli cli/main.cc)
target_link_libraries(mcts_cli PRIVATE lora_cli)
