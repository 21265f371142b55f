#!/usr/bin/env bash
# final_check.sh FILE [ACCURACY FLAGS]: the check that ends a run, and its table. FILE is compiled
# once, for both.

set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

"$PYTHON" "$ROOT/python/check.py" "$@" --sizes quoted --families all --modes all
"$PYTHON" "$ROOT/python/benchmark.py" "$@" --families unit --contenders ours ||
  (($? != 1)) # Any other status says only that the table could not be made.
