lora_room(profiler
  SOURCES *.cc compile/*.cc gpu/*.cc model/*.cc mpi/*.cc
  LINKS lora_emitter lora_ir absl::time nlohmann_json::nlohmann_json Threads::Threads
        ${CMAKE_DL_LIBS})
set_source_files_properties(compile/compiler.cc PROPERTIES
  COMPILE_DEFINITIONS LORA_NVCC="${CUDAToolkit_NVCC_EXECUTABLE}")

include(${PROJECT_SOURCE_DIR}/cmake/torch.cmake)
if(TARGET lora_torch)
  add_subdirectory(worker)
endif()

include(${PROJECT_SOURCE_DIR}/cmake/mpi.cmake)
if(TARGET lora_open_mpi)
  add_subdirectory(mpi/module)
else()
  add_custom_target(lora_mpi COMMAND ${CMAKE_COMMAND} -E rm -f ${PROJECT_BINARY_DIR}/lora_mpi.so)
endif()
