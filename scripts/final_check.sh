#!/usr/bin/env bash
# final_check.sh FILE: the check that ends a run, and its table. FILE is compiled once, for both.

set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

"$PYTHON" "$ROOT/python/check.py" "$1" --sizes quoted --families all --modes all
"$PYTHON" "$ROOT/python/benchmark.py" "$1" --families unit --contenders ours
