#!/usr/bin/env bash
# Checks the format and runs the linters, on every file. Warnings are errors.

set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
source "$ROOT/scripts/tools.sh"
source "$ROOT/scripts/test_setup.sh"
cd "$ROOT"

files() { git ls-files --cached --others --exclude-standard -- "$@"; }

set_up_tests
provide_python_packages ruff==0.17.8 mypy==2.5.0 types-tqdm

say "shellcheck, ruff, mypy and clang-format"
files '*.sh' .ci/run | xargs shellcheck
"$PYTHON" -m ruff check
"$PYTHON" -m ruff format --check
"$PYTHON" -m mypy
files '*.cc' '*.h' | xargs clang-format --dry-run --Werror

say "clang-tidy"
# Older ones also match every check against the system's headers, which takes three times as long.
tidy=(clang-tidy-22 --quiet "--config-file=$ROOT/.clang-tidy" --extra-arg=-fno-caret-diagnostics)
# GCC 12's own `stable_sort` calls a function that it has deprecated. The build still checks ours.
tidy+=(--extra-arg=-Wno-deprecated-declarations)
# No target compiles these as they stand: the runtime is embedded in emitted files, nvcc builds the
# sources in scripts/, and PyTorch those in python/.
files 'emitter/runtime/*.h' | sed 's/.*/#include "&"/' >build-test/runtime_headers.cc
mapfile -t includes < <("$PYTHON" -c '
import sysconfig
from torch.utils import cpp_extension
for path in *cpp_extension.include_paths(), sysconfig.get_path("include"):
    print("-isystem" + path)')
includes+=("-isystem$(dirname "$(realpath "$(command -v nvcc)")")/../include")
{ echo build-test/runtime_headers.cc && files 'scripts/*.cc' 'python/*.cc'; } |
  xargs -I{} --max-procs="$(build_jobs)" "${tidy[@]}" {} -- -std=c++17 "-I$ROOT" "${includes[@]}" \
    -DTORCH_EXTENSION_NAME=extension
# The rest are linted as they are compiled, mostly a folder or a batch at a time.
"$PYTHON" -c '
import json
units = {entry["file"] for entry in json.load(open("build-test/compile_commands.json"))}
print(*sorted(unit for unit in units if "/build-test/" not in unit or "/Unity/" in unit), sep="\n")' |
  xargs --delimiter='\n' --max-args=1 --max-procs="$(build_jobs)" "${tidy[@]}" -p build-test
