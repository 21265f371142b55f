lora_room(ir
  SOURCES *.cc */*.cc
  LINKS absl::flat_hash_map absl::inlined_vector absl::status absl::statusor absl::str_format absl::strings)
