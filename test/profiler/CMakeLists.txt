lora_room_test(profiler lora_profiler lora_transforms)
if(TARGET lora_worker)
  add_dependencies(profiler_test lora_worker)
endif()
