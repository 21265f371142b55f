lora_room(ir
  SOURCES *.cc rows/*.cc interpreter/*.cc text/*.cc
  LINKS absl::flat_hash_map absl::inlined_vector absl::status absl::statusor absl::str_format absl::strings)
