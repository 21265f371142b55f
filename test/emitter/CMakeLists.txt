# The runtime's headers name CUDA's types, and the tests fake the little that they call of it.
lora_room_test(emitter lora_emitter lora_transforms lora_ir CUDA::toolkit ${CMAKE_DL_LIBS})
target_compile_definitions(emitter_test PRIVATE
  LORA_NVCC="${CUDAToolkit_NVCC_EXECUTABLE}" LORA_CUDA_MAJOR=${CUDAToolkit_VERSION_MAJOR}
  LORA_NVRTC="${CUDAToolkit_LIBRARY_DIR}/libnvrtc.so"
  LORA_BINARY_DIR="${CMAKE_CURRENT_BINARY_DIR}")
