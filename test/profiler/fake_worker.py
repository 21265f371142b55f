#!/usr/bin/env python3
"""Stands in for lora_worker. A plan's name says how it misbehaves; any other passes.

FAKE_GPUS lists a machine's models, with commas; the UUID of the one at index N is GPU-N. Each trial
is noted in the file FAKE_TRIALS, and the worker dies in the one whose number is FAKE_FATAL_TRIAL.
"""

import itertools
import json
import os
import signal
import socket
import time
from pathlib import Path

channel = socket.socket(fileno=3).makefile("rw")


def say(line):
    print(line, file=channel, flush=True)


def send(**message):
    say(json.dumps(message))


def one_chain(depth):
    bounds = [0, 0, depth] + [0] * 30
    return {"arithmetic": 1, "chains": 1, "seams": 0, "alignment": depth, "bounds": bounds}


def visible_gpus():
    if "FAKE_GPUS" not in os.environ:
        return {"GPU-0": "Fake GPU"}
    gpus = {f"GPU-{i}": model for i, model in enumerate(os.environ["FAKE_GPUS"].split(","))}
    entries = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(gpus)).split(",")
    uuids = ("GPU-" + entry.removeprefix("GPU-") for entry in entries)
    return {uuid: gpus[uuid] for uuid in itertools.takewhile(gpus.__contains__, uuids)}


def note_trial(request):
    trials = Path(os.environ["FAKE_TRIALS"])
    note = {"gpu": uuid, "rank": os.environ.get("OMPI_COMM_WORLD_RANK"), "atol": request["atol"]}
    with trials.open("a") as file:
        print(json.dumps(note), file=file)
    if str(len(trials.read_text().splitlines())) == os.environ.get("FAKE_FATAL_TRIAL"):
        os.kill(os.getpid(), signal.SIGKILL)


def run(index, plan, request):
    send(running=index)
    if "FAKE_TRIALS" in os.environ and not request["at_length"]:
        note_trial(request)
    if plan == "faults":
        send(fatal="an illegal memory access")
    elif plan == "hangs" or request["instances"][0]["d"] == 13:
        time.sleep(600)
    elif plan == "dies":
        print("last words", flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    elif plan == "babbles":
        say("not json")
    elif plan == "misreports":
        send(reply={"orders": [], "results": []})
    elif plan == "uncountable" and request["counters_from"] > 0:
        send(running=-2)
        send(fatal="CUPTI_ERROR_INSUFFICIENT_PRIVILEGES")
    send(running=-1)
    timings = [
        {"d": instance["d"], "family": "unit", "ms": 1.5, "reference_ms": 3, "kernels": []}
        for instance in request["instances"]
    ]
    return {"verdict": 0, "detail": plan, "bit_identical": True, "timings": timings, "counters": []}


visible = visible_gpus()
uuid = next(iter(visible), None)
if uuid is None or visible[uuid] == "broken":
    send(fatal="there is no usable GPU")
    raise SystemExit(1)
print("a library's noise on standard output", flush=True)
send(
    hello={
        "version": 3,
        "gpu": visible[uuid],
        "library": "no torch",
        "timer": "events",
        "notice": os.environ.get("NVIDIA_TF32_OVERRIDE", ""),
        "arch": 89,
        "sms": 10,
        "max_threads_per_sm": 1536,
        "shared_bytes_per_block": 101376,
        "shared_bytes_per_sm": 102400,
        "visible": list(visible),
    }
)
for line in channel:
    request = json.loads(line)
    results = [run(index, plan, request) for index, plan in enumerate(request["plans"])]
    orders = [[one_chain(site["depth"]) for site in each["sites"]] for each in request["instances"]]
    send(reply={"orders": orders, "results": results})
