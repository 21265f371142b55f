#!/usr/bin/env bash
# pack.sh [ARCHIVE]: the project's sources and its dependencies', below one folder lora-mcts/.

set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

archive=$(realpath -m "${1:-$ROOT/lora-mcts.tar.gz}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$ROOT"

# Every file that .gitignore does not name, each followed by a null.
list_sources() {
  local path pattern ignored=()
  if [[ -e .git ]]; then
    git ls-files -z --cached --others --exclude-standard | while IFS= read -rd '' path; do
      if [[ -e $path ]]; then printf '%s\0' "$path"; fi
    done
    return
  fi
  while read -r pattern; do
    pattern=${pattern%/}
    case $pattern in
      /*) ignored+=(-o -path ".$pattern") ;;
      *) ignored+=(-o -name "$pattern") ;;
    esac
  done <.gitignore
  find . \( -false "${ignored[@]}" \) -prune -o ! -type d -printf '%P\0'
}

for name in abseil json; do bash scripts/dependency.sh "$name"; done
{
  list_sources
  printf '%s\0' .deps/{abseil,json}-*.tar.gz
} | LC_ALL=C sort -z | tar --create --gzip --file "$scratch/packed" --owner=0 --group=0 \
  --numeric-owner --transform='s,^,lora-mcts/,S' --null --files-from=-
copy_atomically "$scratch/packed" "$archive"
say "packed $archive ($(du -h "$archive" | cut -f1))"
