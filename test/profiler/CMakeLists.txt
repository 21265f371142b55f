lora_room_test(profiler lora_profiler lora_transforms lora_ir)
if(TARGET lora_worker)
  add_dependencies(profiler_test lora_worker)
endif()

# The worker's metrics need neither LibTorch nor a GPU.
set(worker ${PROJECT_SOURCE_DIR}/profiler/worker)
target_sources(profiler_test PRIVATE ${worker}/cupti_symbols.cc ${worker}/metrics.cc)
set_source_files_properties(${worker}/cupti_symbols.cc ${worker}/metrics.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(profiler_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(profiler_test PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(profiler_test PROPERTIES BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})
