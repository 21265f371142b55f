# mcts_cli loads it only under mpirun, so no fault of MPI's can keep that from building or starting.
add_library(lora_mpi MODULE mpi_link.cc)
lora_expose_room(lora_mpi PRIVATE profiler)
target_link_libraries(lora_mpi PRIVATE lora_flags lora_open_mpi)
set_target_properties(lora_mpi PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
