"""Stands in for mcts_cli. Logs its flags, and writes a plan for the CPU as STAND_IN_* bid it."""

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
for name in ("in-features", "out-features", "tokens", "rank", "trials"):
    parser.add_argument(f"--{name}", type=int)
for name in ("budget", "work-dir", "out", "apply", "arch"):
    parser.add_argument(f"--{name}")
parser.add_argument("--layout", choices=("linear", "transposed"))
parser.add_argument("--adapter", default="whole")
parser.add_argument("--dtype", choices=ELEMENTS, required=True)
parser.add_argument("--mode", choices=("fp32", "tf32"))
parser.add_argument("--bias", action="store_true")
parser.add_argument("--dropout", action="store_true")
parser.add_argument("--float32-adapters", action="store_true")
parser.add_argument("--warm-start")
flags = parser.parse_args()

with Path(os.environ["STAND_IN_LOG"]).open("a") as log:
    print(json.dumps(vars(flags) | {"pid": os.getpid()}), file=log)

plan = f"""{os.environ.get("STAND_IN_HEADING", "")}
//   trace: stand_in(main)
{ELEMENTS[flags.dtype]}
using Adapter = {"float" if flags.float32_adapters or flags.adapter == "up" else "Element"};
constexpr double kError = {os.environ.get("STAND_IN_ERROR", 0)};
constexpr char kPart[] = "{flags.adapter}";
constexpr int kBias = {int(flags.bias)};
constexpr bool kTransposed = {int(flags.layout == "transposed")};
constexpr bool kMasked = {int(flags.dropout or flags.adapter == "dropout")};
{Path(__file__).with_name("layers_plan.cu").read_text()}"""

if flags.apply:
    if "unknown(" in flags.apply:
        sys.exit("mcts_cli: there is no pass `unknown`")
    print(plan)
    sys.exit()
if flags.warm_start and Path(flags.warm_start).read_text() == "damaged":
    sys.exit(f"mcts_cli: {flags.warm_start} holds no trial to start from")
Path(flags.work_dir).mkdir(exist_ok=True)
Path(flags.work_dir, "journal.jsonl").touch()
time.sleep(float(os.environ.get("STAND_IN_SECONDS", 0)))
if os.environ.get("STAND_IN_FAILS_FOR") == str(flags.out_features):
    sys.exit("starting\nmcts_cli: the worker died")
Path(flags.out).write_text(plan)
