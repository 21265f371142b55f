lora_room(profiler SOURCES *.cc LINKS lora_emitter lora_ir absl::time)
