#!/usr/bin/env bash
# supervise.sh OWNER_PID SECONDS COMMAND...: the inside of `bounded`.
#
# A killed script can clean up nothing, so this process does it from outside. It leads a process
# session of its own, which a signal to the owner's group does not reach, and which COMMAND's
# descendants stay in even when they are orphaned or, like ninja's, given new groups.

owner=$1 seconds=$2
shift 2

# Sets `state` and `sid` for the process $1. Fails if it has ended, reaped or not.
inspect() {
  local stat
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
  stat=${stat##*) }
  state=${stat%% *}
  stat=${stat#* * * }
  sid=${stat%% *}
  [[ $state != [ZX] ]]
}

# shellcheck disable=SC2317 # The trap calls it.
kill_descendants() {
  local path pid found=true give_up=$((SECONDS + 10))
  # A process may fork while the list is read, so go round until a pass finds none.
  while $found && ((SECONDS < give_up)); do
    found=false
    for path in /proc/[0-9]*; do
      pid=${path#/proc/}
      if ((pid != $$)) && inspect "$pid" && ((sid == $$)); then
        kill -KILL "$pid"
        found=true
      fi
    done
  done
}

# Killed compilers leave their temporary files, and a killed load() its lock.
TMPDIR=$(mktemp -d) || exit
export TMPDIR
trap 'exec 2>/dev/null; kill_descendants; rm -rf "$TMPDIR"' EXIT
trap '' PIPE # Whoever read the owner's output may be gone with it.

(
  trap - PIPE
  exec timeout --foreground --kill-after=30 "$seconds" "$@"
) &
command=$!
trap 'kill -TERM "$command"; wait "$command"; exit' TERM
(
  while inspect "$owner"; do sleep 0.1; done
  kill -KILL "$command"
) >/dev/null 2>&1 &

wait "$command" 2>/dev/null
status=$?
if ((status == 124)); then echo "lora-mcts: stopped after $seconds s: $*" >&2; fi
exit "$status"
