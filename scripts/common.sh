# shellcheck shell=bash
# What every script needs. Source it.

ROOT=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
PYTHON=${PYTHON:-python3}

# Messages go to standard error, so that a dump on standard output can be piped.
say() { printf 'lora-mcts: %s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

has() { command -v "$1" >/dev/null; }

# is_at_least VERSION LEAST
is_at_least() { printf '%s\n' "$2" "$1" | sort --check=quiet --version-sort; }

# bounded SECONDS COMMAND...: runs COMMAND for at most SECONDS (0 for no limit). Nothing that it
# starts outlives it, or this script. Ctrl-C lets it wind up, and then ends this script.
bounded() {
  local status=0
  # In the background, since bash would hold a trap back until a foreground command had ended.
  setsid --wait "$BASH" "$ROOT/scripts/supervise.sh" "$$" "$@" &
  trap 'trap - INT TERM; kill -TERM "$!"; wait "$!" || true; exit 130' INT TERM
  wait "$!" || status=$?
  trap - INT TERM
  return "$status"
}

# Copies $1 to $2, which is at every moment either as it was or the whole new file. A symbolic link
# at $2 stays, and so do the file's mode and, if we may set it, its owner.
copy_atomically() {
  local target partial
  target=$(realpath -m -- "$2")
  partial=$(dirname "$target")/.$(basename "$target").$$.partial
  if cp "$1" "$partial" && sync "$partial"; then
    if [[ -e $target ]]; then
      chown --quiet --reference="$target" "$partial" || true
      chmod --quiet --reference="$target" "$partial" || true
    fi
    mv -fT "$partial" "$target" && return
  fi
  rm -f "$partial"
  return 1
}
