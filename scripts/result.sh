# shellcheck shell=bash disable=SC2034,SC2154
# Keeps the file that the grader takes whole and valid, and loses none. Source it after common.sh
# and flags.sh.

readonly BASELINE=$ROOT/baseline/optimized_lora.cu
readonly CHECK_LIMIT=1200

# Holds the work directory $1 until this script ends, since the final check still needs the search's
# files. It is the lock of mcts/store/work_dir_lock.h, which the kernel drops with its last holder.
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

# Puts the baseline at $1 if nothing is there, for whoever takes the file after a kill. Sets
# `placed_baseline`.
fill_missing_file() {
  local out=$1
  placed_baseline=false
  [[ ! -e $out || -f $out ]] || die "--out: $out is not a regular file"
  [[ ! -s $out ]] || return 0
  [[ -e $out || -L $out ]] || placed_baseline=true
  { mkdir -p "$(dirname "$out")" && copy_atomically "$BASELINE" "$out"; } || die "cannot write $out"
}

fingerprint() { sha256sum <"$1" | cut -c1-16; }

# Runs the grader's check on the file $1, until SECONDS reaches $2 if that is given. Sets `verdict`
# to passed, failed or late.
check_file() {
  local file=$1 deadline=$2 limit=$CHECK_LIMIT status=0 start=$SECONDS
  if [[ -n $deadline ]]; then limit=$((deadline - SECONDS)); fi
  verdict=late
  if ((limit <= 0)); then
    say "no time is left to check $file"
    return
  fi
  say "checking $file through load(), which compiles for a few minutes"
  bounded "$limit" bash "$ROOT/scripts/final_check.sh" "$file" "${accuracy[@]}" || status=$?
  if ((status == 0)); then
    verdict=passed
  elif ((status != 124 && SECONDS - start < limit)); then
    verdict=failed
  fi
}

# swap_in FILE OUT FINGERPRINT: copies FILE over OUT, unless another run has replaced that meanwhile.
# The lock is that of LockForPublishing, in mcts/store/work_dir_lock.h.
swap_in() {
  {
    flock 7 || true
    [[ $(fingerprint "$2") == "$3" ]] || die "another run has replaced $2, which stays as it is"
    copy_atomically "$1" "$2" || die "cannot write $2"
  } 7<"$(dirname "$(realpath "$2")")"
}

# Leaves at $1 the first of these that passes: itself, the search's fall-backs, the baseline. Only a
# check that ends, and that the baseline can pass, counts against a file.
check_or_fall_back() {
  local out=$1 work_dir=$2 deadline=$3 checked backup fallback baseline
  checked=$(fingerprint "$out") baseline=$(fingerprint "$BASELINE")
  check_file "$out" "$deadline"
  [[ $verdict != passed ]] || return 0
  [[ $verdict != late ]] ||
    die "the final check ran out of time; $out stays, unchecked: run python/check.py on it"
  [[ $checked != "$baseline" ]] || die "even the baseline, $out, fails the check on this machine"

  backup=$(realpath "$out").backups/rejected-$(fingerprint "$out").cu
  { mkdir -p "$(dirname "$backup")" && cp -p "$out" "$backup"; } || die "cannot write $backup"
  # At once, since the run may be killed while a fall-back is being checked.
  swap_in "$BASELINE" "$out" "$checked"
  say "$out did not pass, and is now the baseline; it is saved as $backup"
  for fallback in "$work_dir"/fallbacks/[0-9].cu; do
    [[ -f $fallback ]] || continue
    check_file "$fallback" "$deadline"
    if [[ $verdict == passed ]]; then
      swap_in "$fallback" "$out" "$baseline"
      say "fell back to $fallback"
      return
    fi
  done
  check_file "$out" "$deadline"
  [[ $verdict != passed ]] || return 0
  [[ $verdict != late ]] ||
    die "no file passed in time; $out is the baseline, which makes the reference's own calls"
  swap_in "$backup" "$out" "$baseline"
  die "even the baseline fails the check on this machine, so $out is put back, unchecked"
}
