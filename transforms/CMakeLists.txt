lora_room(transforms SOURCES *.cc */*.cc LINKS lora_ir)
