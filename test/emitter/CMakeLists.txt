# The runtime's headers name CUDA's types, but these tests call nothing of it.
lora_room_test(emitter lora_emitter CUDA::toolkit)
