# shellcheck shell=bash
# Finds the tools that a build needs, or names the missing one with its cure. Source it after
# common.sh.

find_compiler() {
  export CXX=${CXX:-g++}
  has "$CXX" || die "no C++ compiler ($CXX): 'apt-get install g++', or set CXX to GCC 11 or newer"
  local version
  version=$("$CXX" -dumpversion)
  ((${version%%.*} >= 11)) ||
    die "$CXX is version $version, and C++20 needs 11: 'apt-get install g++-11' and set CXX=g++-11"
}

# Sets `generator` too.
find_cmake() {
  local cure="'apt-get install cmake', or with no root 'pip install --user cmake'" version
  has cmake || die "no CMake: $cure"
  version=$(cmake --version | sed -n '1s/.* //p')
  is_at_least "$version" 3.22 || die "CMake is version $version, and 3.22 is needed: $cure"
  # shellcheck disable=SC2034
  if has ninja; then
    generator=Ninja
  elif has make; then
    generator='Unix Makefiles'
  else
    die "neither ninja nor make: 'apt-get install ninja-build', or 'pip install --user ninja'"
  fi
}

# The toolkit is often installed but not on PATH. This looks where PyTorch does.
add_toolkit_to_path() {
  local home=${CUDA_HOME:-${CUDA_PATH:-/usr/local/cuda}}
  if ! has nvcc && [[ -x $home/bin/nvcc ]]; then export PATH=$home/bin:$PATH; fi
}

find_toolkit() {
  add_toolkit_to_path
  has nvcc || die "no CUDA toolkit (nvcc): install CUDA 12.4 or newer, and set CUDA_HOME to it"
}

# Compilers at once: one for each core, while each can have 1.5 GB.
build_jobs() {
  if [[ -n ${CMAKE_BUILD_PARALLEL_LEVEL:-} ]]; then
    echo "$CMAKE_BUILD_PARALLEL_LEVEL"
    return
  fi
  awk -v jobs="$(nproc)" '/^MemAvailable:/ { room = int($2 / 1500000) }
    END { if (room != "" && room < jobs) jobs = room; print (jobs < 1 ? 1 : jobs) }' /proc/meminfo
}
