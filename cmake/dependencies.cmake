# Each library comes from the system if it is there and new enough, and otherwise from its archive
# in .deps/, which is fetched if need be.
option(LORA_SYSTEM_DEPENDENCIES "Take libraries from the system where it has them" ON)

find_package(Threads REQUIRED)
if(DEFINED ENV{CUDA_HOME})
  list(PREPEND CMAKE_SYSTEM_PROGRAM_PATH $ENV{CUDA_HOME}/bin)  # For an nvcc that is not on PATH.
endif()
find_package(CUDAToolkit REQUIRED)

set(LORA_UNPACKED ${PROJECT_BINARY_DIR}/deps)
set(CMAKE_POLICY_VERSION_MINIMUM 3.10)  # CMake 4 frowns on what these releases ask for.

function(lora_unpack name)
  execute_process(
    COMMAND bash ${PROJECT_SOURCE_DIR}/scripts/dependency.sh ${name} ${LORA_UNPACKED}/${name}
    COMMAND_ERROR_IS_FATAL ANY)
  message(STATUS "Taking ${name} from .deps/")
endfunction()

# For a package that accepts no version but its own. Once loaded it cannot be replaced. Asking for
# one that does not exist lists the installed versions, and loads none.
function(lora_find_at_least name least_version)
  find_package(${name} 999 EXACT CONFIG QUIET)
  foreach(config version IN ZIP_LISTS ${name}_CONSIDERED_CONFIGS ${name}_CONSIDERED_VERSIONS)
    if(version VERSION_GREATER_EQUAL least_version)
      cmake_path(GET config PARENT_PATH folder)
      find_package(${name} CONFIG QUIET PATHS ${folder} NO_DEFAULT_PATH)
      return()
    endif()
  endforeach()
endfunction()

function(lora_build_abseil)
  lora_unpack(abseil)
  set(ABSL_PROPAGATE_CXX_STD ON)
  string(APPEND CMAKE_CXX_FLAGS " -w")
  # Only the targets that we link are built.
  add_subdirectory(${LORA_UNPACKED}/abseil ${LORA_UNPACKED}/abseil-build EXCLUDE_FROM_ALL)
  # These releases count on <cstdint> coming with other headers, which ends with GCC 13.
  target_compile_options(absl_config INTERFACE "SHELL:-include cstdint")
  target_include_directories(absl_config SYSTEM INTERFACE ${LORA_UNPACKED}/abseil)
endfunction()

if(LORA_SYSTEM_DEPENDENCIES)
  lora_find_at_least(absl 20210324)
  find_package(nlohmann_json 3.10 QUIET)
  if(LORA_BUILD_TESTS)
    find_package(GTest 1.11 CONFIG QUIET)
  endif()
endif()

if(NOT TARGET absl::status)
  lora_build_abseil()
endif()

if(NOT TARGET nlohmann_json::nlohmann_json)
  lora_unpack(json)
  add_library(nlohmann_json::nlohmann_json INTERFACE IMPORTED)
  target_include_directories(nlohmann_json::nlohmann_json
    INTERFACE ${LORA_UNPACKED}/json/single_include)
endif()

if(LORA_BUILD_TESTS AND NOT TARGET GTest::gmock)
  lora_unpack(googletest)
  add_subdirectory(${LORA_UNPACKED}/googletest ${LORA_UNPACKED}/googletest-build EXCLUDE_FROM_ALL)
endif()
