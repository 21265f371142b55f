# What a wheel holds in lora_mcts/_native/: the programs that need no PyTorch in bin/, and in
# source/ what is compiled later, for the user's.
install(TARGETS mcts_cli DESTINATION bin)
if(TARGET lora_open_mpi)
  install(TARGETS lora_mpi DESTINATION bin)
endif()

# Libraries from .deps/ are linked in. Those from the system travel along, since the user's machine
# may lack them. An RPATH, unlike a RUNPATH, also holds for what they load in turn.
set_target_properties(mcts_cli PROPERTIES INSTALL_RPATH $ORIGIN/lib)
target_link_options(mcts_cli PRIVATE LINKER:--disable-new-dtags)
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES $<TARGET_FILE:mcts_cli>
    RESOLVED_DEPENDENCIES_VAR libraries
    PRE_INCLUDE_REGEXES "^libabsl" PRE_EXCLUDE_REGEXES ".")
  foreach(library IN LISTS libraries)
    # Under the name that the loader asks for, since a wheel cannot hold links.
    cmake_path(GET library FILENAME name)
    file(REAL_PATH "${library}" library)
    file(INSTALL "${library}" DESTINATION "${CMAKE_INSTALL_PREFIX}/bin/lib" RENAME ${name})
  endforeach()
]])

install(FILES cmake/worker_project.cmake DESTINATION source RENAME CMakeLists.txt)
install(FILES cmake/targets.cmake cmake/torch.cmake DESTINATION source/cmake)
install(DIRECTORY ir emitter profiler DESTINATION source FILES_MATCHING PATTERN *.h)
install(DIRECTORY profiler/worker DESTINATION source/profiler)

get_target_property(json_roots nlohmann_json::nlohmann_json INTERFACE_INCLUDE_DIRECTORIES)
find_path(json_root nlohmann/json.hpp PATHS ${json_roots} NO_DEFAULT_PATH NO_CACHE REQUIRED)
install(DIRECTORY ${json_root}/nlohmann DESTINATION source/json)
