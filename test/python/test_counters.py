"""The worker's counters against Nsight Compute's, on the first plan of a search."""

import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

CLI = os.environ.get("LORA_MCTS_CLI", Path(__file__).resolve().parents[2] / "build-test/mcts_cli")
FLAGS = ["--mode", "fp32", "--sizes", "4096", "--accuracy", "exact", "--no-library"]
KERNEL = "main_kernel"
ELAPSED = ".avg.pct_of_peak_sustained_elapsed"
SHARES = {
    "tensor": f"sm__pipe_tensor_cycles_active{ELAPSED}",
    "fma": f"sm__pipe_fma_cycles_active{ELAPSED}",
    "issue": f"smsp__issue_active{ELAPSED}",
    "shared": f"l1tex__data_pipe_lsu_wavefronts_mem_shared{ELAPSED}",
    "l2": f"lts__t_sectors{ELAPSED}",
    "dram": f"dram__throughput{ELAPSED}",
    "occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
}
TIME = "gpu__time_duration.sum"
CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"
WAVEFRONTS = "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum"

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() and shutil.which("ncu")), reason="needs a GPU and ncu"
)


def nsight(trace, metrics, folder):
    command = ["ncu", "--kernel-name", KERNEL, "--launch-skip", "1", "--launch-count", "1"]
    command += ["--clock-control", "none", "--cache-control", "none", "--print-units", "base"]
    command += ["--metrics", ",".join(metrics), "--csv", "--log-file", "ncu.csv"]
    command += [CLI, *FLAGS, "--apply", trace, "--measure", "--counters", "none"]
    subprocess.run(command, cwd=folder)
    lines = (folder / "ncu.csv").read_text().splitlines()
    rows = list(csv.DictReader(line for line in lines if line.startswith('"')))
    assert rows, lines
    return {row["Metric Name"]: float(row["Metric Value"].replace(",", "")) for row in rows}


def test_counters_agree_with_nsight_compute(tmp_path):
    subprocess.run([CLI, *FLAGS, "--trials", "1", "--work-dir", "."], cwd=tmp_path, check=True)
    trial = json.loads((tmp_path / "journal.jsonl").read_text().splitlines()[0])
    if not trial["counters"]:
        pytest.skip(trial["detail"])
    (ours,) = (each for each in trial["counters"] if each.pop("kernel").endswith(KERNEL))
    stalls = ours.pop("stalls")
    shares = SHARES | {
        name: f"smsp__warp_issue_stalled_{name}_per_warp_active.pct" for name in stalls
    }
    ours |= stalls

    values = nsight(trial["trace"], [*shares.values(), TIME, CONFLICTS, WAVEFRONTS], tmp_path)
    theirs = {name: values[metric] / 100 for name, metric in shares.items()}
    theirs |= {"ms": values[TIME] / 1e6, "bank_conflicts": values[CONFLICTS] / values[WAVEFRONTS]}
    for name, value in theirs.items():
        print(f"{name:>20} {ours[name]:8.4f} {value:8.4f}")
    # CUPTI counts a few cycles of a unit that the kernel never uses.
    assert ours == pytest.approx(theirs, rel=0.05, abs=1e-4)
