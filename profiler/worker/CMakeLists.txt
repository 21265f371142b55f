file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(lora_worker ${sources})
# It takes headers from these rooms, and links none: abseil must stay out of LibTorch's process.
foreach(room ir emitter profiler)
  lora_expose_room(lora_worker PRIVATE ${room})
endforeach()
target_link_libraries(lora_worker PRIVATE
  lora_flags lora_torch nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
# Its time goes into libraries, and building it counts against the search's deadline.
target_compile_options(lora_worker PRIVATE -O0)

# CUPTI is loaded at run time, so only its header is needed, and not even that.
find_path(LORA_CUPTI_INCLUDE_DIR cupti.h
  HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_BIN_DIR}/../extras/CUPTI/include
        ${LORA_TORCH_DIR}/../nvidia/cuda_cupti/include
        ${LORA_TORCH_DIR}/../nvidia/cu${CUDAToolkit_VERSION_MAJOR}/include)
if(LORA_CUPTI_INCLUDE_DIR)
  target_include_directories(lora_worker SYSTEM PRIVATE ${LORA_CUPTI_INCLUDE_DIR})
endif()

# PyTorch's CUDA runtime comes before the toolkit's.
set_target_properties(lora_worker PROPERTIES BUILD_RPATH
  "${LORA_TORCH_CUDART_DIR};${CUDAToolkit_BIN_DIR}/../extras/CUPTI/lib64")
