lora_room_test(ir lora_ir)
