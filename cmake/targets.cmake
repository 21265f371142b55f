# The flags of every target of this project.
add_library(lora_flags INTERFACE)
# The interpreter's sums must round as written, so the compiler may not fuse them.
target_compile_options(lora_flags INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off
  $<$<BOOL:${LORA_WERROR}>:-Werror>)

# Lets `target`, and whoever links it, include the top-level folder `room`. The project's root is on
# no include path, so an include that points against the links does not compile.
function(lora_expose_room target scope room)
  set(root ${PROJECT_BINARY_DIR}/include/${room})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${room} ${root}/${room} SYMBOLIC)
  target_include_directories(${target} ${scope} ${root})
endfunction()

# Most of a file's compile time goes to its headers, so each folder is one translation unit. The names
# in its unnamed namespaces must therefore differ.
function(lora_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS ARGN)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# The library lora_<room>, from the sources that the SOURCES patterns match.
function(lora_room room)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINKS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  add_library(lora_${room} STATIC ${sources})
  lora_compile_by_folder(lora_${room} ${sources})
  lora_expose_room(lora_${room} PUBLIC ${room})
  target_link_libraries(lora_${room} PUBLIC lora_flags ${ARG_LINKS})
endfunction()
