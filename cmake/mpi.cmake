# Defines lora_open_mpi if Open MPI is installed and works. Its wrapper is asked directly, since
# find_package(MPI) takes any MPI, waits for ever for a wrapper, and can fail the configuration.
option(LORA_WITH_MPI "Build the module for mpirun if Open MPI is installed" ON)
find_program(LORA_MPICC NAMES mpicc.openmpi mpicc DOC "Open MPI's compiler wrapper")

function(lora_find_open_mpi)
  foreach(part incdirs libdirs)
    execute_process(COMMAND ${LORA_MPICC} --showme:${part} TIMEOUT 5
      RESULT_VARIABLE failed OUTPUT_VARIABLE answer ERROR_QUIET)
    if(failed)
      return()
    endif()
    string(REGEX MATCHALL "/[-+./0-9A-Z_a-z]+" ${part} "${answer}")
  endforeach()
  find_path(headers mpi.h HINTS ${incdirs} NO_CACHE)
  find_library(library mpi HINTS ${libdirs} NO_CACHE)
  if(NOT headers OR NOT library)
    return()
  endif()

  # By flags rather than by its file, whose removal would stop the build tool.
  cmake_path(GET library PARENT_PATH folder)
  set(link -L${folder} -Wl,-rpath,${folder} -lmpi)
  set(probe ${CMAKE_CURRENT_BINARY_DIR}/mpi_probe)
  file(WRITE ${probe}.cc "#include <mpi.h>\nint main() { return MPI_Finalize() + OPEN_MPI; }\n")
  execute_process(
    COMMAND ${CMAKE_CXX_COMPILER} -DOMPI_SKIP_MPICXX -I${headers} ${probe}.cc -o ${probe} ${link}
    TIMEOUT 20 RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(failed)
    return()
  endif()

  add_library(lora_open_mpi INTERFACE)
  target_include_directories(lora_open_mpi SYSTEM INTERFACE ${headers})
  target_compile_definitions(lora_open_mpi INTERFACE OMPI_SKIP_MPICXX)
  target_link_libraries(lora_open_mpi INTERFACE ${link})
  message(STATUS "Found Open MPI: ${library}")
endfunction()

if(LORA_WITH_MPI AND LORA_MPICC)
  lora_find_open_mpi()
endif()
if(NOT TARGET lora_open_mpi)
  message(STATUS "No working Open MPI, so a search keeps to one machine")
endif()
