# The runtime's headers name CUDA's types, but these tests call nothing of it.
lora_room_test(emitter lora_emitter lora_transforms CUDA::toolkit)
target_compile_definitions(emitter_test PRIVATE
  LORA_NVCC="${CUDAToolkit_NVCC_EXECUTABLE}" LORA_CUDA_MAJOR=${CUDAToolkit_VERSION_MAJOR}
  LORA_BINARY_DIR="${CMAKE_CURRENT_BINARY_DIR}")
