#!/usr/bin/env bash
# grader_toolchain.sh [--prefix DIR] [--file FILE.cu]
#
# Builds the packed archive with the grader's toolchain (GCC 11, CUDA 12.4, PyTorch 2.3, CMake 3.22)
# and no network, then compiles an emitted file through load() for the grader's ten architectures.
#
#   --prefix DIR   the conda environment, which is created (9 GB) if it is not there
#   --file FILE    compiles this file, and not that of a short search

set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/lora-mcts/grader-toolchain
file=
while (($#)); do
  case $1 in
    --prefix) prefix=$(realpath -m "${2:?needs a folder}") ;;
    --file) file=$(realpath -e "${2:?needs a file}") ;;
    *) die "unknown argument $1; the flags are --prefix DIR and --file FILE.cu" ;;
  esac
  shift 2
done

if [[ ! -d $prefix/conda-meta ]]; then
  has micromamba || die "no micromamba: install it, or name an existing environment with --prefix"
  CONDA_OVERRIDE_CUDA=12.4 micromamba create --yes --prefix "$prefix" --channel conda-forge \
    python=3.10 'pytorch=2.3.1=cuda120*' cuda-nvcc=12.4 gxx_linux-64=11 cmake=3.22 ninja \
    cuda-cudart-dev libcublas-dev libcusparse-dev libcusolver-dev cuda-cupti-dev
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bash "$ROOT/scripts/pack.sh" "$scratch/lora-mcts.tar.gz"
tar -xzf "$scratch/lora-mcts.tar.gz" -C "$scratch"
cd "$scratch/lora-mcts"

# The grader's compilers have their plain names.
mkdir "$scratch/bin"
for tool in gcc g++ cc c++; do
  ln -s "$prefix"/bin/*-conda-linux-gnu-"$tool" "$scratch/bin/$tool"
done

offline=(unshare --net --map-root-user)
if ! "${offline[@]}" true 2>/dev/null; then
  say "warning: this machine allows no network namespace, so the network stays reachable"
  offline=()
fi

as_grader() {
  "${offline[@]}" env -i "HOME=$scratch" "PATH=$scratch/bin:$prefix/bin:/usr/bin:/bin" \
    "CUDA_HOME=$prefix" "CUDAToolkit_ROOT=$(echo "$prefix"/targets/*-linux)" \
    "CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-}" LORA_SYSTEM_DEPENDENCIES=OFF \
    CUDA_VISIBLE_DEVICES= TORCH_CUDA_ARCH_LIST='5.2 6.0 6.1 7.0 7.2 7.5 8.0 8.6 8.7 9.0+PTX' "$@"
}

for tool in g++ nvcc cmake python3; do as_grader "$tool" --version | grep -E '[0-9]\.[0-9]'; done
as_grader python3 -c 'import torch; print("PyTorch", torch.__version__)'

start=$SECONDS
as_grader bash scripts/build.sh mcts_cli lora_worker
[[ -x build/lora_worker ]] || die "lora_worker did not build"
if as_grader ldd build/lora_worker | grep 'not found'; then die "lora_worker cannot start"; fi
say "built mcts_cli and lora_worker in $((SECONDS - start)) s"

if [[ -z $file ]]; then
  as_grader bash run.sh --trials 12 --no-library
  file=$PWD/optimized_lora.cu
  grep -q '__global__' "$file" || die "the search emitted no kernel"
fi

start=$SECONDS
as_grader PYTHONPATH=python python3 -c '
import sys
from lora_mcts.extension import load_extension
print(load_extension(sys.argv[1]).forward.__doc__)' "$file"
say "load() compiled $file for ten architectures, and imported it, in $((SECONDS - start)) s"
