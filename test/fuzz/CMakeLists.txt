# Without LORA_FUZZ the targets are only compiled, which keeps them in step with the code.
if(NOT LORA_FUZZ)
  add_library(fuzz_targets OBJECT ir_fuzzer.cc journal_fuzzer.cc trace_fuzzer.cc)
  lora_expose_room(fuzz_targets PRIVATE test)
  target_link_libraries(fuzz_targets PRIVATE lora_mcts)
  return()
endif()

# The executable <name>_fuzzer. It takes the few sources that it needs, rather than whole libraries.
function(lora_fuzzer name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE sources)
  add_executable(${name}_fuzzer ${name}_fuzzer.cc ${sources})
  target_include_directories(${name}_fuzzer PRIVATE ${PROJECT_SOURCE_DIR})
  set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  target_compile_options(${name}_fuzzer PRIVATE ${sanitizers} -gline-tables-only)
  target_link_options(${name}_fuzzer PRIVATE ${sanitizers})
  target_link_libraries(${name}_fuzzer PRIVATE absl::statusor absl::str_format absl::strings)
endfunction()

lora_fuzzer(trace transforms/trace_text.cc)
lora_fuzzer(ir ir/text/parse.cc ir/text/print.cc ir/text/read_formula.cc ir/text/scanner.cc ir/text/spell.cc
  ir/expr.cc ir/layout.cc ir/ops/operation.cc ir/program.cc ir/scalar.cc ir/walk.cc)
# They also refer to the instruction table and the numerics, in functions that neither parser nor printer calls.
target_link_options(ir_fuzzer PRIVATE -no-pie LINKER:--unresolved-symbols=ignore-in-object-files)
lora_fuzzer(journal mcts/store/journal.cc mcts/store/journal_line.cc mcts/store/files.cc)
target_link_libraries(journal_fuzzer PRIVATE nlohmann_json::nlohmann_json)
