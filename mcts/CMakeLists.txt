lora_room(mcts
  SOURCES advice/*.cc evaluate/*.cc learned/*.cc report/*.cc search/*.cc store/*.cc study/*.cc
          tuner/*.cc
  LINKS lora_profiler lora_emitter lora_transforms lora_ir absl::time nlohmann_json::nlohmann_json)
# Opening a large journal is the one thing that a user waits for this program to compute.
set_source_files_properties(store/journal_line.cc PROPERTIES COMPILE_OPTIONS -O2)

# Compiles `text` in as lora::mcts::`name`. A change to `files` configures the build again.
function(lora_embed name text files)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  file(CONFIGURE OUTPUT ${name}.cc @ONLY CONTENT
    "namespace lora::mcts { extern const char @name@[] = R\"embedded(@text@)embedded\"; }\n")
  target_sources(lora_mcts PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.cc)
endfunction()

file(READ cli/help.txt help)
lora_embed(kHelp "${help}" cli/help.txt)
file(READ learned/weights.json weights)
lora_embed(kShippedWeights "${weights}" learned/weights.json)

# In the page, each @FILE@ stands for that file of its folder.
file(GLOB page_files CONFIGURE_DEPENDS report/page/*)
file(READ report/page/page.html page)
foreach(path IN LISTS page_files)
  cmake_path(GET path FILENAME name)
  file(READ ${path} part)
  string(REPLACE "@${name}@" "${part}" page "${page}")
endforeach()
lora_embed(kPageTemplate "${page}" "${page_files}")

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
