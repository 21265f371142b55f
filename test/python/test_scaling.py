"""Whole searches by build-test/mcts_cli, on fake GPUs and on real MPI ranks of this machine."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from waiting import eventually

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build-test"
MPIRUN = shutil.which("mpirun.openmpi") or shutil.which("mpirun")
SEARCH = ["--sizes", "4096", "--mode", "fp32"]

pytestmark = pytest.mark.skipif(
    not (BUILD / "mcts_cli").exists(), reason="needs build-test/mcts_cli: bash scripts/test.sh"
)
needs_mpi = pytest.mark.skipif(
    not (MPIRUN and (BUILD / "lora_mpi.so").exists()), reason="needs a build with Open MPI"
)

# A fake worker loads nothing, so nothing need be compiled.
NVCC = """#!/bin/sh
if [ "$1" = --version ]; then echo "release, V${NVCC_VERSION:-13.0}"; exit; fi
echo "$(nproc)" >>"$MACHINE/compiles"
sleep "${NVCC_SECONDS:-0}"
"""


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "bin"
        self.cli = self.bin / "mcts_cli"
        for name in ("bin", "tmp", "rank0", "rank1", "rank2"):
            (folder / name).mkdir()
        for name in ("mcts_cli", "lora_mpi.so"):
            if (BUILD / name).exists():
                shutil.copy(BUILD / name, self.bin)
        (self.bin / "lora_worker").symlink_to(ROOT / "test/profiler/fake_worker.py")
        (self.bin / "nvcc").write_text(NVCC)
        (self.bin / "nvcc").chmod(0o755)
        self.environment = os.environ | {
            "MACHINE": str(folder),
            "CUDA_HOME": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "FAKE_GPUS": "Big,Big,Big",
            "FAKE_TRIALS": str(folder / "trials"),
        }
        self.environment.pop("CUDA_VISIBLE_DEVICES", None)

    def start(self, *flags, ranks=(), **variables):
        """`ranks` has the variables of each. Each stands in a folder of its own."""
        command = [self.cli, *flags]
        if ranks:
            command = [MPIRUN, "--allow-run-as-root", "--oversubscribe"]
            for rank, own in enumerate(ranks):
                command += ["-n", "1", "--wdir", self.folder / f"rank{rank}", "env"]
                command += [*(f"{name}={value}" for name, value in own.items()), self.cli]
                command += [*flags, ":"]
            command.pop()
        return subprocess.Popen(
            command,
            cwd=self.folder / "rank0",
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process):
        output = process.communicate(timeout=240)
        eventually(lambda: not self.processes())
        return subprocess.CompletedProcess(process.args, process.returncode, *output)

    def run(self, *flags, status=0, **options):
        run = self.finish(self.start(*flags, **options))
        assert run.returncode == status, run.stdout + run.stderr
        return run

    def processes(self):
        """The folder in which each of ours stands, by its number."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (folder := (process / "cwd").readlink()).is_relative_to(self.folder):
                    found[int(process.name)] = folder
        return found

    def pid_of(self, rank):
        (pid,) = (
            pid
            for pid, folder in self.processes().items()
            if folder.name == f"rank{rank}" and Path(f"/proc/{pid}/exe").resolve() == self.cli
        )
        return pid

    def trials(self):
        return [json.loads(line) for line in lines_of(self.folder / "trials")]

    def verdicts(self):
        entries = map(json.loads, lines_of(self.folder / "rank0/.lora-mcts/journal.jsonl"))
        ran = (each for each in entries if each["verdict"] not in ("merged", "dead_end"))
        return [each["verdict"] for each in ran if not each["is_final"]]

    def await_a_pass(self):
        journal = self.folder / "rank0/.lora-mcts/journal.jsonl"
        eventually(lambda: sum('"passed"' in line for line in lines_of(journal)) > 3)

    def has_published(self):
        return "__global__" in (self.folder / "rank0/optimized_lora.cu").read_text()

    def leftovers(self):
        return [*self.folder.glob("rank[12]/*"), *self.folder.rglob("lora-candidates-*")]


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path.resolve())
    yield machine
    for pid in machine.processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def trials_by_rank(run):
    (counts,) = re.findall("Trials by rank: (.*)", run.stderr)
    return [int(count) for count in counts.split(", ")]


@pytest.mark.parametrize(
    ("variables", "used"),
    [
        ({}, {"GPU-0", "GPU-1", "GPU-2"}),
        ({"CUDA_VISIBLE_DEVICES": "2,0"}, {"GPU-2", "GPU-0"}),
        ({"CUDA_VISIBLE_DEVICES": "GPU-1,GPU-2,-1,0"}, {"GPU-1", "GPU-2"}),
        ({"CUDA_VISIBLE_DEVICES": "1"}, {"GPU-1"}),
    ],
)
def test_measures_on_every_visible_gpu(machine, variables, used):
    run = machine.run(*SEARCH, "--trials", "8", **variables)
    assert {trial["gpu"] for trial in machine.trials()} == used
    assert (f"Measuring on {len(used)} GPUs" in run.stderr) == (len(used) > 1)
    assert machine.verdicts() == ["passed"] * 8


def test_leaves_out_a_gpu_of_another_model_and_one_that_fails(machine):
    run = machine.run(*SEARCH, "--trials", "6", FAKE_GPUS="Big,Small,broken,Big")
    assert {trial["gpu"] for trial in machine.trials()} == {"GPU-0", "GPU-3"}
    assert re.search("GPU 1 is left out: .*Small.*Big.*CUDA_VISIBLE_DEVICES", run.stderr)
    assert "GPU 2 is left out: there is no usable GPU" in run.stderr


def test_a_search_goes_on_after_its_worker_dies(machine):
    machine.run(*SEARCH, "--trials", "8", FAKE_GPUS="Big", FAKE_FATAL_TRIAL="4")
    assert machine.verdicts() == ["passed"] * 3 + ["fault"] + ["passed"] * 4
    assert machine.has_published()


def test_a_build_without_mpi_runs_alone_but_not_as_a_rank(machine):
    (machine.bin / "lora_mpi.so").unlink(missing_ok=True)
    assert "--budget" in machine.run("--help", OMPI_COMM_WORLD_SIZE="1").stdout
    run = machine.run(*SEARCH, status=1, OMPI_COMM_WORLD_SIZE="3", OMPI_COMM_WORLD_RANK="2")
    assert "started 3 ranks, but the build of rank 2 has no MPI" in run.stderr
    assert "use Open MPI's mpirun" in machine.run(*SEARCH, status=1, PMI_SIZE="2").stderr
    assert not list((machine.folder / "rank0").iterdir())


@pytest.mark.parametrize("wrapper", ["exit 1", "exec sleep 60", "echo '$<;[ \"'", 'echo "${0%/*}"'])
def test_a_broken_mpi_counts_as_none(tmp_path, wrapper):
    (tmp_path / "mpicc").write_text(f"#!/bin/sh\n{wrapper}\n")
    (tmp_path / "mpicc").chmod(0o755)
    (tmp_path / "mpi.h").write_text("#error broken\n")
    (tmp_path / "CMakeLists.txt").write_text(
        f'cmake_minimum_required(VERSION 3.22)\nproject(p CXX)\ninclude("{ROOT}/cmake/mpi.cmake")\n'
    )
    command = ["cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DLORA_MPICC={tmp_path}/mpicc"]
    assert "No working Open MPI" in subprocess.check_output(command, text=True, timeout=50)


@needs_mpi
def test_a_plain_start_does_not_even_load_mpi(machine):
    loaded = machine.run("--help", LD_DEBUG="files").stderr
    assert "libc.so" in loaded
    assert "libmpi" not in loaded


@needs_mpi
def test_three_ranks_estimate_with_the_real_compiler(machine):
    (machine.bin / "lora_worker").unlink()
    (machine.bin / "nvcc").unlink()
    run = machine.run(*SEARCH, "--trials", "3", "--accuracy", "exact", ranks=[{}] * 3)
    assert trials_by_rank(run) == [1, 1, 1]
    assert machine.verdicts() == ["passed"] * 3
    assert run.stderr.count("NOT MEASURED") == 1
    assert machine.has_published()
    assert not machine.leftovers()


@needs_mpi
def test_three_ranks_measure_on_a_gpu_each_and_outlive_a_worker(machine):
    flags = [*SEARCH, "--trials", "18", "--atol", "0.25"]
    ranks = [{}, {"FAKE_TRIALS": machine.folder / "doomed", "FAKE_FATAL_TRIAL": "1"}, {}]
    run = machine.run(*flags, ranks=ranks, NVCC_SECONDS="0.3")
    trials = machine.trials() + [json.loads(line) for line in lines_of(machine.folder / "doomed")]
    seen = Counter((trial["rank"], trial["gpu"], trial["atol"]) for trial in trials)
    assert seen == {(f"{i}", f"GPU-{i}", 0.25): n for i, n in enumerate(trials_by_rank(run))}
    assert Counter(machine.verdicts()) == {"passed": 17, "fault": 1}
    assert machine.has_published()
    assert not machine.leftovers()


@needs_mpi
def test_ranks_that_find_no_gpu_left_sleep_until_the_deadline(machine):
    def cpu_seconds(pid):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    ranks = [{}, {}, {"CUDA_VISIBLE_DEVICES": "GPU-0"}]
    process = machine.start(
        *SEARCH, "--budget", "12s", ranks=ranks, FAKE_GPUS="Big", NVCC_SECONDS="600"
    )
    eventually((machine.folder / "compiles").exists)
    time.sleep(1)  # A compiler that is just being started looks like its rank.
    pids = [machine.pid_of(rank) for rank in range(3)]
    before = sum(map(cpu_seconds, pids))
    time.sleep(2)
    assert sum(map(cpu_seconds, pids)) - before < 0.3
    run = machine.finish(process)
    assert run.returncode == 0, run.stderr
    assert "Trials go to 1 of 3 ranks. No GPU is left for these: 1, 2." in run.stderr
    assert "the budget was spent" in run.stdout


@needs_mpi
def test_compilers_are_not_held_to_the_core_that_mpirun_binds_a_rank_to(machine):
    machine.environment.pop("OMP_NUM_THREADS", None)  # nproc obeys it.
    machine.run(*SEARCH, "--trials", "4", ranks=[{}] * 2)
    assert set(lines_of(machine.folder / "compiles")) == {str(len(os.sched_getaffinity(0)))}


@needs_mpi
@pytest.mark.parametrize(
    ("odd", "words"),
    [
        ({"FAKE_GPUS": "Big,Big,Small"}, "rank 0 on .* has Big.* rank 2 on .* has Small.*CUDA_VIS"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "has Big.* rank 2 on .* has no GPU.*no usable GPU"),
        ({"NVCC_VERSION": "12.4"}, "nvcc 13.0.* rank 2 .*nvcc 12.4.*CUDA_HOME"),
        ({"TMPDIR": "/dev/null"}, "rank 2 on .*: cannot make the work folder /dev/null"),
    ],
)
def test_a_rank_that_differs_or_cannot_start_is_named(machine, odd, words):
    run = machine.run(*SEARCH, ranks=[{}, {}, odd], status=1)
    assert re.search("mcts_cli: .*" + words, run.stderr), run.stderr
    assert not machine.trials()
    assert not machine.leftovers()


@needs_mpi
def test_flags_that_need_no_search_are_answered_once(machine):
    assert machine.run("--help", ranks=[{}] * 3).stdout == machine.run("--help").stdout
    assert machine.run("--bogus", ranks=[{}] * 3, status=2).stderr.count("unknown flag") == 1


@needs_mpi
def test_ctrl_c_publishes_and_ends_every_rank(machine):
    process = machine.start(*SEARCH, ranks=[{}] * 3, NVCC_SECONDS="0.5")
    machine.await_a_pass()
    process.send_signal(signal.SIGINT)
    machine.finish(process)
    assert machine.has_published()
    assert not machine.leftovers()


@needs_mpi
@pytest.mark.parametrize(
    ("blow", "words"),
    [
        (signal.SIGTERM, "mcts_cli: rank 2 on .*: it was interrupted"),
        (signal.SIGKILL, "rank 2 .* signal 9"),
    ],
)
def test_the_loss_of_a_rank_publishes_and_ends_the_others(machine, blow, words):
    process = machine.start(*SEARCH, ranks=[{}] * 3, NVCC_SECONDS="0.5")
    machine.await_a_pass()
    os.kill(machine.pid_of(2), blow)
    run = machine.finish(process)
    assert run.returncode != 0
    assert re.search(words, run.stderr), run.stderr
    assert machine.has_published()


@needs_mpi
def test_a_rank_that_hangs_does_not_hold_up_the_end(machine):
    process = machine.start(*SEARCH, ranks=[{}] * 3, NVCC_SECONDS="0.5")
    machine.await_a_pass()
    os.kill(machine.pid_of(2), signal.SIGSTOP)
    os.kill(machine.pid_of(0), signal.SIGTERM)
    assert re.search("rank 2 on .* does not answer", machine.finish(process).stderr)
    assert machine.has_published()
