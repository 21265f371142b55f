#!/usr/bin/env bash
# sanitize.sh [FILE]: compute-sanitizer's memcheck and racecheck, on every plan of an emitted file.

set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
source "$ROOT/scripts/tools.sh"

file=${1:-$ROOT/optimized_lora.cu}
[[ -f $file ]] || die "$file is missing"
# A wide twin takes no matrix that is small enough to watch.
mapfile -t plans < <(grep -oP '&\K\w+(?=::kPlan)' "$file" | grep -v '_wide$' | sort -u)
((${#plans[@]} > 0)) || die "$file holds no plan; the baseline has none"
find_toolkit
has compute-sanitizer || die "no compute-sanitizer: it comes with the full CUDA toolkit"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The plans come first in the file, and the binding, which needs PyTorch, last. Lines keep their
# numbers, so a report points into the file itself.
core=$scratch/$(basename "$file" .cu).cu
{
  sed '/^#ifndef __CUDA_ARCH__$/,$d' "$file"
  printf '%s\n' '#include <map>' '#include <string>'
  echo 'std::map<std::string, const lora::runtime::Plan*> EmittedPlans() { return {'
  for plan in "${plans[@]}"; do echo "  {\"$plan\", &$plan::kPlan},"; done
  echo '}; }'
} >"$core"
architecture=-arch=native
if grep -q SM90_ALL "$file" && nvidia-smi --query-gpu=compute_cap --format=csv | grep -qx 9.0; then
  architecture=-gencode=arch=compute_90a,code=sm_90a
fi
say "compiling ${#plans[@]} plans"
nvcc -std=c++17 -O3 -lineinfo "$architecture" -I"$ROOT" -o "$scratch/harness" \
  "$core" "$ROOT/scripts/sanitize_harness.cc"

# sanitize TOOL ARGUMENTS...
sanitize() {
  local log=$scratch/$1.log status=0 start=$SECONDS
  compute-sanitizer --error-exitcode 1 --print-limit 1000 --tool "$@" >"$log" 2>&1 || status=$?
  # A hazard that is only a warning counts too.
  grep -qE 'SUMMARY: 0 (errors|hazards)' "$log" || status=1
  # An unrolled loop is reported once for each instruction, which would hide every other kernel.
  printf '%s, in %d s:\n%s\n\n' "$1" "$((SECONDS - start))" \
    "$(sed -E 's/\(.*\)\+0x[0-9a-f]+//; s/ \[[0-9]+ hazards\]//' "$log" | awk '!seen[$0]++')"
  return "$status"
}

# racecheck is far the slower, so it takes fewer cases, and runs beside memcheck.
sanitize racecheck "$scratch/harness" &
failed=()
sanitize memcheck --padding 1024 "$scratch/harness" --thorough || failed+=(memcheck)
wait "$!" || failed+=(racecheck)
((${#failed[@]} == 0)) || die "${failed[*]} failed on $file"
say "memcheck and racecheck are clean on $file"
