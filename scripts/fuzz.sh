#!/usr/bin/env bash
# fuzz.sh [SECONDS [TARGET...]]: builds the fuzzers of the parsers in build-fuzz/, and runs each for
# SECONDS (120). The targets are trace, ir and journal. An input that fails is left in that folder.

set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
source "$ROOT/scripts/tools.sh"
cd "$ROOT"

seconds=${1:-120}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "'$seconds' is not a number of seconds"
targets=("${@:2}")
((${#targets[@]})) || targets=(trace ir journal)
for target in "${targets[@]}"; do
  [[ -f test/fuzz/${target}_fuzzer.cc ]] || die "no fuzz target is called '$target'"
done

has clang++ || die "no clang++: 'apt-get install clang libclang-rt-dev'"
find_cmake
find_toolkit
# shellcheck disable=SC2154
cmake -S . -B build-fuzz -G "$generator" -DCMAKE_CXX_COMPILER=clang++ -DLORA_FUZZ=ON \
  -DLORA_WITH_TORCH=OFF --log-level=WARNING
cmake --build build-fuzz --parallel "$(build_jobs)" --target "${targets[@]/%/_fuzzer}"

for target in "${targets[@]}"; do
  # What it learns goes into the first folder, and the next run starts from there.
  corpus=build-fuzz/corpus/$target log=build-fuzz/$target.log
  mkdir -p "$corpus"
  if ! "build-fuzz/${target}_fuzzer" "-max_total_time=$seconds" -max_len=8192 -timeout=10 \
    -len_control=100 "-artifact_prefix=build-fuzz/$target-" "$corpus" "test/fuzz/seeds/$target" \
    2>"$log"; then
    grep -av -e '^#' -e NEW_FUNC "$log" | tail -n 150 >&2
    die "the $target fuzzer found a fault; its whole output is in $log"
  fi
  say "$target: $(tail -n 1 "$log")"
done
