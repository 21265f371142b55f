lora_room(mcts
  SOURCES advice/*.cc evaluate/*.cc learned/*.cc report/*.cc search/*.cc store/*.cc study/*.cc
          tuner/*.cc
  LINKS lora_profiler lora_emitter lora_transforms lora_ir absl::time nlohmann_json::nlohmann_json)
# Opening a large journal is the one thing that a user waits for this program to compute.
set_source_files_properties(store/journal_line.cc PROPERTIES COMPILE_OPTIONS -O2)

# The report's page is written as HTML, CSS and JavaScript files, and reaches the program as text.
file(GLOB page_files CONFIGURE_DEPENDS report/page/*)
set(page_template ${CMAKE_CURRENT_BINARY_DIR}/page_template.cc)
add_custom_command(
  OUTPUT ${page_template}
  COMMAND ${CMAKE_COMMAND} -DPAGE=${CMAKE_CURRENT_SOURCE_DIR}/report/page -DOUTPUT=${page_template}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/report/embed.cmake
  DEPENDS report/embed.cmake ${page_files}
  COMMENT "Embedding the report's page"
  VERBATIM)
target_sources(lora_mcts PRIVATE ${page_template})

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS learned/weights.json)
file(READ learned/weights.json weights)
file(CONFIGURE OUTPUT weights.cc @ONLY CONTENT [[
#include "mcts/learned/priors.h"

const char lora::mcts::kShippedWeights[] = R"embedded(@weights@)embedded";
]])
target_sources(lora_mcts PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/weights.cc)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cc)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.cc$")
add_library(lora_cli STATIC ${cli_sources})
lora_compile_by_folder(lora_cli ${cli_sources})
target_link_libraries(lora_cli PUBLIC lora_mcts)

add_executable(mcts_cli cli/main.cc)
target_link_libraries(mcts_cli PRIVATE lora_cli)

# mcts_cli starts Python through this script beside it, and so holds no path of the build's.
string(REPLACE "'" "'\\''" python "${LORA_PYTHON}")
string(REPLACE "'" "'\\''" package_folder "${PROJECT_SOURCE_DIR}/python")
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/lora_python
  CONTENT "#!/bin/sh\nPYTHONPATH='${package_folder}' exec '${python}' \"$@\"\n"
  FILE_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
