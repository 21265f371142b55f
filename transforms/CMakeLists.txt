lora_room(transforms SOURCES *.cc lowering/*.cc support/*.cc LINKS lora_ir)
