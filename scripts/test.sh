#!/usr/bin/env bash
# Sets up and runs every test: C++ in build-test/, with warnings as errors, and then Python.

set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
source "$ROOT/scripts/tools.sh"
source "$ROOT/scripts/test_setup.sh"
cd "$ROOT"

set_up_tests
cmake --build build-test --parallel "$(build_jobs)"
ctest --test-dir build-test --parallel "$(nproc)" --output-on-failure --no-tests=error
# A file's tests share what its fixtures build. More workers would crowd a GPU.
"$PYTHON" -m pytest --numprocesses=2 --dist=loadfile
