# shellcheck shell=bash
# What the tests and the linters need. Source it after common.sh and tools.sh.

# provide_python_packages REQUIREMENT...: points PYTHON, and PATH, at a Python that has them all.
# Any version that is installed will do. What is not goes into .venv/, at the version asked for.
provide_python_packages() {
  local missing
  has "$PYTHON" || die "no $PYTHON: 'apt-get install python3-dev python3-venv'"
  missing=$(missing_python_packages "$@")
  if [[ -z $missing ]]; then return; fi
  if [[ ! -x $ROOT/.venv/bin/pip ]]; then
    "$PYTHON" -m venv --system-site-packages "$ROOT/.venv" ||
      die "cannot make a virtual environment: 'apt-get install python3-venv'"
  fi
  export PYTHON=$ROOT/.venv/bin/python3 PATH=$ROOT/.venv/bin:$PATH
  missing_python_packages "$@" | xargs --no-run-if-empty "$PYTHON" -m pip install
}

missing_python_packages() {
  "$PYTHON" -c '
import importlib.metadata, importlib.util, sys
for requirement in sys.argv[1:]:
    name = requirement.partition("==")[0]
    # A package of type stubs has no module of its name.
    if not (importlib.util.find_spec(name) or any(importlib.metadata.distributions(name=name))):
        print(requirement)
' "$@"
}

# Configures build-test/, whose compile commands clang-tidy reads too.
set_up_tests() {
  find_compiler
  # load() needs setuptools and ninja, and PyTorch warns without NumPy.
  provide_python_packages torch==2.11.0 pytest==9.2.0 pytest-xdist==3.9.0 numpy setuptools ninja \
    matplotlib triton selenium==4.51.0 filelock platformdirs tqdm transformers==5.17.0 \
    accelerate==1.15.0 peft==0.22.0 bitsandbytes==0.51.0
  find_cmake
  find_toolkit
  # The tests of the wheel and of run.sh take their objects from this cache, and have no -Werror.
  local launcher=
  if has ccache; then launcher="env;CCACHE_BASEDIR=$ROOT;CCACHE_IGNOREOPTIONS=-Werror;ccache"; fi
  # shellcheck disable=SC2154
  cmake -S "$ROOT" -B "$ROOT/build-test" -G "$generator" -DLORA_BUILD_TESTS=ON -DLORA_WERROR=ON \
    "-DLORA_PYTHON=$(command -v "$PYTHON")" "-DCMAKE_CXX_COMPILER_LAUNCHER=$launcher"
}
