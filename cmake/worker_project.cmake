# The CMakeLists.txt of the sources in a wheel, from which lora_mcts/native/worker.py builds lora_worker.
cmake_minimum_required(VERSION 3.22)
project(lora_worker LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_package(Threads REQUIRED)
find_package(CUDAToolkit REQUIRED)
add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
target_include_directories(nlohmann_json::nlohmann_json INTERFACE ${PROJECT_SOURCE_DIR}/json)

include(cmake/targets.cmake)
include(cmake/torch.cmake)
if(NOT TARGET lora_torch)
  message(FATAL_ERROR "${LORA_PYTHON} has no PyTorch with CUDA")
endif()
add_subdirectory(profiler/worker)
