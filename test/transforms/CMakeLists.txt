lora_room_test(transforms lora_transforms)
# Each file is small beside GoogleTest's headers, so they compile in batches. Names in their unnamed
# namespaces must therefore differ.
set_target_properties(transforms_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
