"""Stands in for a region's search. The real mcts_cli emits a plan of library calls."""

import json
import os
import subprocess
import sys
from pathlib import Path

flags = dict(zip(sys.argv[1:], sys.argv[2:], strict=False))
with Path(os.environ["STAND_IN_LOG"]).open("a") as log:
    print(json.dumps(flags | {"apply": flags.get("--apply")}), file=log)
if "--apply" in flags:
    os.execv(os.environ["REAL_CLI"], ["mcts_cli", *sys.argv[1:]])

program = Path(flags["--program"]).read_text()
if (word := os.environ.get("STAND_IN_FAILS_ON")) and word in program:
    sys.exit("mcts_cli: the worker died")
if word := os.environ.get("STAND_IN_SPOILS"):
    Path(flags["--program"]).write_text(program.replace(word, f"1.001 * {word}"))
Path(flags["--work-dir"]).mkdir(exist_ok=True)
journal = Path(flags["--work-dir"], "journal.jsonl")
journal.touch()
if verdicts := os.environ.get("STAND_IN_VERDICTS"):
    journal.write_text("\n".join(json.dumps({"verdict": each}) for each in verdicts.split()))
    sys.exit("mcts_cli: no candidate passed")
trace = "library(main); library(epilogue)" if "step epilogue" in program else "library(main)"
command = [os.environ["REAL_CLI"], "--program", flags["--program"], "--apply", trace]
plan = subprocess.check_output([*command, "--arch", "sm_90a"])
Path(flags["--out"]).write_bytes(plan)
