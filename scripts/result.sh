# shellcheck shell=bash disable=SC2154
# Keeps the file that the grader takes whole and valid. Source it after common.sh and flags.sh.

readonly BASELINE=$ROOT/baseline/optimized_lora.cu
readonly CHECK_LIMIT=1200
readonly HURRIED_CHECK_LIMIT=450 # Under a deadline, a check that hangs must leave time for another.

# Puts the baseline at $1. What was there is kept below the work directory $2.
retreat_to_baseline() {
  local out=$1 work_dir=$2 kept
  if [[ -s $out ]]; then
    mkdir -p "$work_dir/rejected"
    kept=$work_dir/rejected/$(date +%Y%m%d-%H%M%S)-$$-$(basename "$out")
    copy_atomically "$out" "$kept"
    say "the rejected file is kept as $kept"
  fi
  copy_atomically "$BASELINE" "$out" || die "cannot write $out"
  say "$out is now the baseline"
}

# Holds the work directory $1 until this script ends, since the final check still needs the search's
# files. It is the lock of mcts/work_dir_lock.h, which the kernel drops with its last holder.
lock_work_dir() {
  local lock=$1/search.lock status=0 busy=99 holder
  { mkdir -p "$1" && exec 8>>"$lock"; } || die "cannot write $lock"
  # A run that was killed a moment ago may not be gone yet.
  flock --wait 3 --conflict-exit-code "$busy" 8 || status=$?
  if ((status == busy)); then
    holder=$(<"$lock")
    die "$1 is in use by another run${holder:+ (process $holder)};" \
      "wait for it to end, or give this one its own --work-dir and --out"
  fi
  { echo "$$" >"$lock"; } 2>/dev/null || true # Only for that message.
  export LORA_LOCKED_WORK_DIR=$1
}

ensure_valid_file() {
  local out=$1 work_dir=$2
  [[ ! -e $out || -f $out ]] || die "--out: $out is not a regular file"
  mkdir -p "$(dirname "$out")" || die "cannot write $out"
  grep -qs PYBIND11_MODULE "$out" || retreat_to_baseline "$out" "$work_dir"
}

# Whether the file $1 passes the grader's check before SECONDS reaches $2, if that is given.
passes_check() {
  local file=$1 deadline=$2 limit=$CHECK_LIMIT
  if [[ -n $deadline ]]; then
    limit=$((deadline - SECONDS))
    limit=$((limit < HURRIED_CHECK_LIMIT ? limit : HURRIED_CHECK_LIMIT))
  fi
  if ((limit <= 0)); then
    say "no time is left to check $file"
    return 1
  fi
  say "checking $file through load(), which compiles for a few minutes"
  bounded "$limit" bash "$ROOT/scripts/final_check.sh" "$file" "${accuracy[@]}"
}

# Leaves at $1 the first of these that passes: itself, the search's fall-backs, the baseline.
check_or_fall_back() {
  local out=$1 work_dir=$2 deadline=$3 fallback
  passes_check "$out" "$deadline" && return
  say "$out did not pass"
  # At once, since the run may be killed while a fall-back is being checked.
  retreat_to_baseline "$out" "$work_dir"
  for fallback in "$work_dir"/fallbacks/[0-9].cu; do
    if [[ -f $fallback ]] && passes_check "$fallback" "$deadline"; then
      copy_atomically "$fallback" "$out"
      say "fell back to $fallback"
      return
    fi
  done
  passes_check "$out" "$deadline" ||
    die "no file passed the check; $out is the baseline, which makes the reference's own calls"
}
