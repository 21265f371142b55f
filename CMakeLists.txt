cmake_minimum_required(VERSION 3.22)
project(lora_mcts LANGUAGES CXX)

option(LORA_BUILD_TESTS "Build the tests, which need GoogleTest" OFF)
option(LORA_FUZZ "Build the fuzzers, which need clang" OFF)
option(LORA_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(NOT CMAKE_BUILD_TYPE)
  # The search waits for nvcc, not for itself, and building counts against its deadline.
  string(APPEND CMAKE_CXX_FLAGS " -O1")
endif()

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(ir)
add_subdirectory(transforms)
add_subdirectory(emitter)
add_subdirectory(profiler)
add_subdirectory(mcts)

if(LORA_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
if(LORA_BUILD_TESTS OR LORA_FUZZ)
  add_subdirectory(test/fuzz)
endif()
