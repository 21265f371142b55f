include(GoogleTest)

# The executable <room>_test, from every test in the folder of that name.
function(lora_room_test room)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*.cc)
  add_executable(${room}_test ${sources})
  lora_expose_room(${room}_test PRIVATE test)
  target_link_libraries(${room}_test PRIVATE GTest::gmock GTest::gtest_main ${ARGN})
  target_compile_definitions(${room}_test PRIVATE LORA_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # Tests take longer to optimise than to run.
  target_compile_options(${room}_test PRIVATE -O0)
  # The linker keeps the first copy of an inline function, so the product's optimised ones go first.
  list(FILTER ARGN INCLUDE REGEX ^lora_)
  foreach(library IN LISTS ARGN)
    target_link_options(${room}_test PRIVATE
      LINKER:--whole-archive,$<TARGET_FILE:${library}>,--no-whole-archive)
  endforeach()
  # Each file is small beside GoogleTest's headers, so they are compiled and linted in batches. Names
  # in their unnamed namespaces must therefore differ.
  set_target_properties(${room}_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
  gtest_discover_tests(${room}_test DISCOVERY_TIMEOUT 60)
endfunction()

add_executable(lora_interpret support/interpret_main.cc)
target_link_libraries(lora_interpret PRIVATE lora_transforms)

add_subdirectory(ir)
add_subdirectory(transforms)
add_subdirectory(emitter)
add_subdirectory(profiler)
add_subdirectory(mcts)
