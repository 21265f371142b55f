lora_room(profiler
  SOURCES *.cc
  LINKS lora_emitter lora_ir absl::time nlohmann_json::nlohmann_json Threads::Threads)
set_source_files_properties(compiler.cc PROPERTIES
  COMPILE_DEFINITIONS LORA_NVCC="${CUDAToolkit_NVCC_EXECUTABLE}")

include(${PROJECT_SOURCE_DIR}/cmake/torch.cmake)
if(TARGET lora_torch)
  add_subdirectory(worker)
endif()
