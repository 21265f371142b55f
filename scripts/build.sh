#!/usr/bin/env bash
# build.sh mcts_cli [lora_worker]: builds them in build/, as they ship: no tests and no -Werror.

set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
source "$ROOT/scripts/tools.sh"

find_compiler
find_cmake
find_toolkit

readonly build=$ROOT/build
readonly stamp=$build/intact-for
options=(
  -G "$generator" -DLORA_BUILD_TESTS=OFF -DLORA_WERROR=OFF
  "-DLORA_SYSTEM_DEPENDENCIES=${LORA_SYSTEM_DEPENDENCIES:-ON}"
)
if (($# > 1)); then
  options+=(-DLORA_WITH_TORCH=ON "-DLORA_PYTHON=$(command -v "$PYTHON")")
else
  options+=(-DLORA_WITH_TORCH=OFF)
fi

# What a build folder depends on, and CMake would not notice a change of.
describe_setup() {
  printf '%s\n' "$ROOT" "${CXXFLAGS:-}"
  command -v "$CXX" cmake nvcc ninja make mpicc "$PYTHON" || true
  "$CXX" --version
  cmake --version
  nvcc --version
}

configure() {
  if grep -qsxF -- "${options[*]}" "$build/configured-with"; then return; fi
  rm -f "$build/configured-with"
  if ! cmake -S "$ROOT" -B "$build" "${options[@]}" >"$build/configure.log" 2>&1; then
    cat "$build/configure.log"
    return 1
  fi
  printf '%s\n' "${options[*]}" >"$build/configured-with"
}

# By name, since a search that was started in the folder has left its results there.
discard_build() {
  rm -rf "$build"/{CMakeCache.txt,CMakeFiles,Makefile,build.ninja,.ninja_deps,.ninja_log} \
    "$build"/{configured-with,deps,include,ir,transforms,emitter,profiler,mcts,test} \
    "$build"/{mcts_cli,lora_worker,lora_mpi.so}
}

mark_intact() { printf '%s\n' "$setup" >"$stamp"; }

compile() { cmake --build "$build" --parallel "$(build_jobs)" --target "$@"; }

# The search can do without its worker: it then estimates, and labels its file so.
compile_without_worker() {
  (($# > 1)) || return 1
  rm -f "$build/$2"
  compile "$1" || return 1
  say "warning: $2 did not build, so nothing can be measured"
}

# Only a start by mpirun needs it.
compile_mpi_module() {
  compile lora_mpi >"$build/mpi.log" 2>&1 && return
  rm -f "$build/lora_mpi.so"
  say "warning: lora_mpi.so did not build, so mpirun cannot be used; see $build/mpi.log"
}

# Two runs take turns. The kernel drops this lock with its holder, so it is never stale.
mkdir -p "$build"
exec 9<"$build"
flock 9

# The stamp is away during any step that would leave the folder broken if it were cut off.
setup=$(describe_setup)
if [[ ! -f $stamp || $(<"$stamp") != "$setup" ]]; then discard_build; fi
rm -f "$stamp"

say "building $*"
configure 9<&- || die "CMake could not configure the build"
# ninja's log tells it which files it finished, while make takes half an object file for a whole one.
if [[ $generator == Ninja ]]; then mark_intact; fi
status=0
{ compile "$@" || compile_without_worker "$@"; } 9<&- || status=$?
if ((status == 0)); then compile_mpi_module 9<&-; fi
mark_intact
((status == 0)) || die "the build failed"
