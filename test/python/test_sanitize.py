"""scripts/sanitize.sh and its harness, with plans that run on the CPU and stand-ins for CUDA."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# Shaped like an emitted file: a core, then a binding that would not compile without PyTorch.
FILE = r"""
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include "emitter/runtime/core.h"
using namespace lora::runtime;

cudaError_t cudaMalloc(void** p, size_t n) { *p = malloc(n); return cudaSuccess; }
cudaError_t cudaFree(void* p) { free(p); return cudaSuccess; }
cudaError_t cudaMemset(void* p, int v, size_t n) { memset(p, v, n); return cudaSuccess; }
cudaError_t cudaMemcpy(void* to, const void* from, size_t n, cudaMemcpyKind) {
  memcpy(to, from, n);
  return cudaSuccess;
}
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "a CUDA error"; }

cudaError_t Compute(const Call& c) {
  const int64_t m = c.sizes[0], n = c.sizes[1], k = c.sizes[2], r = c.sizes[3];
  const lora::ir::Order& order = c.orders[1];
  if (order.bounds[2 * order.chains] != k) return cudaErrorInvalidValue;
  float *w = c.buffers[0], *x = c.buffers[1];
  const Matrix t{c.host->Allocate(r * n), r, n, n, 1};
  c.host->Gemm(t, {c.buffers[3], r, k, 1, r}, {x, k, n, n, 1});
  for (int64_t i = 0; i < m * n - SKIPPED; ++i) {
    float sum = 0;
    for (int64_t j = 0; j < k; ++j) sum += w[i / n * k + j] * x[j * n + i % n];
    for (int64_t j = 0; j < r; ++j) sum += c.buffers[2][i / n * r + j] * t.data[j * n + i % n];
    c.buffers[4][i] = sum;
  }
  c.host->Release(t.data);
  return cudaSuccess;
}

cudaError_t Masked(const Call& c) {
  float* const large = c.host->Allocate(2);
  large[0] = large[1] = 0;
  for (int i = 0; i < c.sizes[2]; ++i) large[1] += std::abs(c.buffers[0][i]) > 1;
  puts(c.host->AnySet(large, 2) ? "large path" : "small path");
  return Compute(c);
}

namespace masked {
const Plan kPlan{[](const Call& c) {
  const bool met = c.sizes[0] == 17 && c.orders[1].chains == 1 && c.orders[1].arithmetic == 1 &&
                   c.orders[2].arithmetic == 1;
  return met ? nullptr : "17";
}, Masked};
}
namespace seamed {
const Plan kPlan{[](const Call& c) {
  const lora::ir::Order& main = c.orders[1];
  const bool met = c.sizes[2] == 259 && main.chains > 1 && main.seams > 0 &&
                   main.arithmetic == lora::ir::kTf32Away && c.orders[2].arithmetic == 1;
  return met ? nullptr : "seams";
}, Compute};
}
namespace small {
const Plan kPlan{[](const Call& c) { return c.sizes[0] <= LARGEST ? nullptr : "small"; }, Compute};
}

#ifndef __CUDA_ARCH__
#include <torch/extension.h>
auto plans = {&masked::kPlan, &seamed::kPlan, &small::kPlan};
#endif
"""

NVCC = r"""#!/bin/bash
for argument; do [[ $argument == -lineinfo || $argument == -arch=* ]] || kept+=("$argument"); done
exec g++ -x c++ "${kept[@]}" -O1 $FLAGS
"""

SANITIZER = r"""#!/bin/bash
while [[ $1 != */harness ]]; do [[ $1 != racecheck ]] || races=$RACES; shift; done
"$@"; status=$?
echo "========= SUMMARY: ${races:-0} hazards"
exit $status
"""


@pytest.fixture
def sanitize(tmp_path):
    for name, text in (("plans.cu", FILE), ("nvcc", NVCC), ("compute-sanitizer", SANITIZER)):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    include = Path(shutil.which("nvcc")).resolve().parents[1] / "include"

    def run(file=tmp_path / "plans.cu", skipped=0, largest=20, races=0):
        variables = {
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "FLAGS": f"-I{include} -DSKIPPED={skipped} -DLARGEST={largest}",
            "RACES": str(races),
        }
        command = ["bash", ROOT / "scripts/sanitize.sh", file]
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    return run


def test_every_plan_runs_under_both_tools(sanitize):
    run = sanitize()
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.count("seamed: 1 cases, all right") == 2
    assert run.stdout.count("masked: 2 cases, all right") == 2
    assert run.stdout.count("all right") == 6
    assert run.stdout.count("large path") == run.stdout.count("small path") == 2


def test_a_plan_that_never_ran_or_left_an_element_out_fails(sanitize):
    run = sanitize(skipped=1, largest=0)
    assert run.returncode == 1
    assert "seamed: FAILED: wrong result at 259x259x259, chains with seams" in run.stdout
    assert "small: FAILED: never ran; its unmet assumptions:\n  small" in run.stdout


def test_a_hazard_fails_whatever_the_exit_status(sanitize):
    run = sanitize(races=2)
    assert run.returncode == 1
    assert "error: racecheck failed" in run.stderr


def test_the_baseline_is_refused(sanitize):
    run = sanitize(ROOT / "baseline/optimized_lora.cu")
    assert run.returncode == 1
    assert "holds no plan" in run.stderr
