lora_room(emitter SOURCES *.cc LINKS lora_ir)
