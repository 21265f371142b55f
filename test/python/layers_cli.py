"""Stands in for mcts_cli. Logs its flags, and writes layers_plan.cu as STAND_IN_* bid it."""

import argparse
import json
import os
import sys
import time
from pathlib import Path

ELEMENTS = {
    "fp32": "using Element = float;",
    "bf16": "#include <cuda_bf16.h>\nusing Element = __nv_bfloat16;",
    "fp16": "#include <cuda_fp16.h>\nusing Element = __half;",
}

parser = argparse.ArgumentParser(allow_abbrev=False)
for name in ("in-features", "out-features", "tokens", "rank"):
    parser.add_argument(f"--{name}", type=int, required=True)
for name in ("budget", "work-dir", "out"):
    parser.add_argument(f"--{name}", required=True)
parser.add_argument("--scale", type=float, required=True)
parser.add_argument("--layout", choices=("linear", "transposed"), required=True)
parser.add_argument("--dtype", choices=ELEMENTS, required=True)
parser.add_argument("--mode", choices=("fp32", "tf32"))
parser.add_argument("--bias", action="store_true")
parser.add_argument("--warm-start")
flags = parser.parse_args()

with Path(os.environ["STAND_IN_LOG"]).open("a") as log:
    print(json.dumps(vars(flags) | {"pid": os.getpid()}), file=log)
if flags.warm_start and Path(flags.warm_start).read_text() == "damaged":
    sys.exit(f"mcts_cli: {flags.warm_start} holds no trial to start from")
Path(flags.work_dir).mkdir(exist_ok=True)
Path(flags.work_dir, "journal.jsonl").touch()
time.sleep(float(os.environ.get("STAND_IN_SECONDS", 0)))
if os.environ.get("STAND_IN_FAILS_FOR") == str(flags.out_features):
    sys.exit("starting\nmcts_cli: the worker died")

heading = os.environ.get("STAND_IN_HEADING", "")
Path(flags.out).write_text(f"""{heading}
{ELEMENTS[flags.dtype]}
constexpr double kScale = {flags.scale};
constexpr int kBias = {int(flags.bias)};
constexpr bool kTransposed = {int(flags.layout == "transposed")};
constexpr int kMostTokens = 1000;
constexpr double kError = {os.environ.get("STAND_IN_ERROR", 0)};
{Path(__file__).with_name("layers_plan.cu").read_text()}""")
