"""run.sh, in a copy of the project whose slow programs are stand-ins."""

import contextlib
import os
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from waiting import eventually

ROOT = Path(__file__).resolve().parents[2]
BASELINE = "PYBIND11_MODULE baseline\n"

# Every stand-in logs its call. At the stage named by HANG_AT it leaves what a real one might: a
# lock, an orphan, and a child in another process group that ignores polite signals.
PRELUDE = r"""#!/bin/bash
echo "${0##*/} $*" >>"$SANDBOX/calls"
stage() {
  [[ $HANG_AT == "$1" ]] || return 0
  touch "$TMPDIR/lock"
  (sleep 60 &)
  set -m
  (trap '' TERM INT HUP; touch "$SANDBOX/hanging"; sleep 60) &
  wait $! || exit  # Its child may be killed first, and that is no success.
}
"""

STAND_INS = {
    "g++": 'echo "${GCC_VERSION:-12}"',
    "nvcc": "echo 13.0",
    "ninja": "",
    "cmake": r"""
        case $1 in
          --version) echo "cmake version ${CMAKE_VERSION:-3.25.1}" ;;
          --build)
            stage build
            [[ -z $BROKEN || $* != *$BROKEN* ]] || exit 1
            cp "$SANDBOX/bin/mcts_cli" "$2" ;;
          *) stage configure; sleep "${CONFIGURE_SECONDS:-0}" ;;
        esac""",
    "mcts_cli": r"""
        [[ $* != *--bogus* ]] || { echo "unknown flag --bogus" >&2; exit 2; }
        [[ $* != *--check-flags* ]] || exit 0
        [[ $* != *--dump-tree* ]] || echo tree
        [[ $* != *--serve* ]] || { read -r line; echo "answer to $line"; }
        [[ $* == *--budget* || $* == *--trials* ]] || exit 0
        [[ -z $FRUITLESS ]] || { stage fruitless; exit "$FRUITLESS"; }
        mkdir -p .lora-mcts/fallbacks
        for n in 1 2; do echo "PYBIND11_MODULE fallback$n" >.lora-mcts/fallbacks/$n.cu; done
        echo "PYBIND11_MODULE best" >new.cu && mv new.cu "$(realpath optimized_lora.cu)"
        stage search
        exit "${SEARCH_STATUS:-0}" """,
    "python3": r"""
        [[ $1 != -c ]] || { stage probe; [[ $GPU == yes ]]; exit; }
        read -r _ name <"$2"
        [[ $1 != *benchmark.py ]] || { echo "table of $name"; exit "${TABLE_STATUS:-0}"; }
        stage "check-$name"
        [[ -z $MEANWHILE ]] || echo "$MEANWHILE" >optimized_lora.cu
        [[ $FAILING != *$name* ]]""",
}

SYSTEM_TOOLS = """awk basename bash cat chmod chown cmp cp cut dirname du find flock git grep gzip
    id mkdir mktemp mv nproc realpath rm sed setsid sha256sum sleep sort sync tar timeout touch"""


class Sandbox:
    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "my project"
        self.out = self.root / "optimized_lora.cu"
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        for name in ("run.sh", ".gitignore"):
            shutil.copy(ROOT / name, self.root)
        for path in (self.root / "baseline", folder / "bin", folder / "tmp"):
            path.mkdir()
        (self.root / "baseline/optimized_lora.cu").write_text(BASELINE)
        for name in SYSTEM_TOOLS.split():
            (folder / "bin" / name).symlink_to(shutil.which(name))
        for name, body in STAND_INS.items():
            self.stand_in(name, body)

    def stand_in(self, name, body):
        path = self.folder / "bin" / name
        path.write_text(PRELUDE + body + "\n")
        path.chmod(0o755)

    def start(self, *flags, script="run.sh", **variables):
        environment = {
            "PATH": str(self.folder / "bin"),
            "TMPDIR": str(self.folder / "tmp"),
            "CUDA_HOME": str(self.folder / "cuda"),
            "SANDBOX": str(self.folder),
            "GPU": "yes",
        }
        return subprocess.Popen(
            ["bash", self.root / script, *flags],
            cwd=self.folder,
            env=environment | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A script cannot trap a signal that it was started ignoring, as in a background job.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run(self, *flags, **variables):
        process = self.start(*flags, **variables)
        output = process.communicate(timeout=60)
        return subprocess.CompletedProcess(flags, process.returncode, *output)

    def start_and_hang(self, stage, **variables):
        process = self.start(HANG_AT=stage, FAILING="best", **variables)
        eventually((self.folder / "hanging").exists, seconds=20)
        return process

    def calls(self, prefix):
        lines = (self.folder / "calls").read_text().splitlines()
        return [line for line in lines if line.startswith(prefix)]

    def backups(self):
        return [path.read_text() for path in self.root.glob("*.cu.backups/*")]

    def search_budget(self):
        return int(self.calls("mcts_cli --budget")[-1].split()[-1].removesuffix("s"))

    def processes(self):
        """Those that descend from a run in this sandbox."""
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if f"SANDBOX={self.folder}\0".encode() in path.read_bytes():
                    found.append(path.parent.name)
        return found


@pytest.fixture
def box(tmp_path):
    return Sandbox(tmp_path)


def test_whole_run_builds_searches_and_checks(box):
    run = box.run()
    assert (run.returncode, run.stdout) == (0, "table of best\n")
    assert box.out.read_text() == "PYBIND11_MODULE best\n"
    assert "-DLORA_BUILD_TESTS=OFF -DLORA_WERROR=OFF" in box.calls("cmake -S")[0]
    assert box.calls("cmake --build")[0].endswith("--target mcts_cli lora_worker")
    assert box.processes() == []


def test_an_mpi_that_does_not_build_costs_only_a_warning(box):
    run = box.run(BROKEN="lora_mpi")
    assert (run.returncode, run.stdout) == (0, "table of best\n")
    assert "lora_mpi.so did not build" in run.stderr


def test_it_refuses_to_be_one_of_several_ranks(box):
    run = box.run(OMPI_COMM_WORLD_SIZE="2")
    assert run.returncode != 0
    assert "give mpirun build/mcts_cli" in run.stderr


def test_budget_leaves_room_for_the_build_and_two_loads(box):
    box.run(CONFIGURE_SECONDS="3")
    assert 600 < box.search_budget() <= 1650 - 60 - 2 * 270 - 3


def test_users_budget_is_the_searchs(box):
    assert box.run("--budget=1m30s", "--seed", "3").returncode == 0
    assert box.calls("mcts_cli")[-1] == "mcts_cli --budget 1m30s --seed 3"


def test_the_final_check_follows_the_accuracy_asked_for(box):
    assert box.run("--rtol", "1e-3", "--atol=0", "--accuracy", "allclose").returncode == 0
    calls = (box.folder / "calls").read_text()
    for script in ("check.py", "benchmark.py"):
        assert f"{script} {box.out} --rtol=1e-3 --atol=0 --accuracy=allclose" in calls


def test_without_a_gpu_the_check_is_skipped_and_python_is_not_needed(box):
    (box.folder / "bin/python3").unlink()
    run = box.run()
    assert run.returncode == 0
    assert "check was skipped" in run.stderr
    assert box.calls("cmake --build")[0].endswith("--target mcts_cli")


@pytest.mark.parametrize(
    "flags",
    [
        "--help",
        "--list-passes",
        "--report",
        "--dump-tree",
        "--apply x --dump-ir",
        "--study --priors written",
    ],
)
def test_flags_that_do_not_search_are_passed_on_alone(box, flags):
    assert box.run(*flags.split()).returncode == 0
    assert box.calls("mcts_cli") == [f"mcts_cli {flags}"]
    assert len(box.calls("python3")) == 1


def test_weights_and_examples_are_found_from_the_callers_folder(box):
    assert box.run("--examples", "old", "--priors", "mine").returncode == 0
    given = f"--examples {box.folder}/old --priors {box.folder}/mine"
    assert box.calls("mcts_cli") == [f"mcts_cli {given}"]


def test_a_server_has_standard_input_and_a_partial_schedule_is_searched(box):
    assert box.start("--serve").communicate("moves\n", timeout=60)[0] == "answer to moves\n"
    assert not box.out.exists()
    assert box.run("--from", "@start", "--trials", "5").returncode == 0
    assert box.calls("mcts_cli")[-1] == f"mcts_cli --from @{box.folder}/start --trials 5"


def test_a_dump_has_standard_output_to_itself(box):
    run = box.run("--dump-tree=json", "--trials", "5")
    assert run.stdout == "tree\n"
    assert "table of best" in run.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--bogus", "unknown flag --bogus"),
        ("--out", "--out needs a value"),
        ("--budget --seed 1", "--budget needs a value"),
        ("--out bin", "bin is not a regular file"),
        ("--pack --seed 1", "--pack takes no other flag"),
        ("--in-features 64 --out-features 64", "--in-features states a layer"),
    ],
)
def test_a_bad_flag_is_named(box, flags, message):
    run = box.run(*flags.split())
    assert run.returncode != 0
    assert message in run.stderr.splitlines()[-1]


@pytest.mark.parametrize("flags", ["--program mine.ir", "--trials 1 --program=mine.ir"])
def test_another_problem_is_refused_before_anything_is_touched(box, flags):
    before = sorted(box.folder.rglob("*"))
    run = box.run(*flags.split())
    assert run.returncode != 0
    assert "--program states another problem" in run.stderr
    assert sorted(box.folder.rglob("*")) == before


def test_paths_are_relative_to_the_caller(box):
    box.run("--out=new/mine.cu", "--apply", "@traces", "--apply", "")
    flags = f"--out {box.folder}/new/mine.cu --apply @{box.folder}/traces --apply "
    assert box.calls("mcts_cli") == [f"mcts_cli {flags}"]
    assert not box.out.exists()


@pytest.mark.parametrize(
    ("tool", "message"),
    [("g++", "no C++ compiler"), ("cmake", "no CMake"), ("nvcc", "no CUDA"), ("ninja", "nor make")],
)
def test_a_missing_tool_is_named_and_the_baseline_is_left(box, tool, message):
    (box.folder / "bin" / tool).unlink()
    run = box.run()
    assert run.returncode == 1
    (line,) = (line for line in run.stderr.splitlines() if message in line)
    assert "install" in line
    assert box.out.read_text() == BASELINE


@pytest.mark.parametrize(("name", "version"), [("GCC_VERSION", "9"), ("CMAKE_VERSION", "3.9.6")])
def test_an_old_tool_is_named(box, name, version):
    run = box.run(**{name: version})
    assert run.returncode == 1
    assert f"is version {version}" in run.stderr


def test_a_failed_build_leaves_an_earlier_result(box):
    box.out.write_text("PYBIND11_MODULE earlier")
    assert box.run(BROKEN="mcts_cli").returncode == 1
    assert box.out.read_text() == "PYBIND11_MODULE earlier"


@pytest.mark.parametrize(
    "flags", ["--bogus", "--report", "--list-passes", "--help", "--dump-tree", "--apply x"]
)
def test_a_bad_flag_or_a_question_neither_makes_nor_touches_the_output(box, flags):
    box.run(*flags.split())
    assert not box.out.exists()
    box.out.write_text("notes")
    box.run(*flags.split())
    assert box.out.read_text() == "notes"


def test_a_search_that_fails_or_is_interrupted_with_nothing_leaves_the_output(box):
    box.out.write_text("notes")
    run = box.run(FRUITLESS="1")
    assert run.returncode == 1
    assert "is as it was" in run.stderr
    with box.start_and_hang("fruitless", FRUITLESS="0") as process:
        os.killpg(process.pid, signal.SIGINT)
    assert box.out.read_text() == "notes"
    assert not any("check.py" in call for call in box.calls("python3"))


def test_a_check_that_runs_out_of_time_does_not_count_against_the_file(box):
    script = box.root / "scripts/result.sh"
    script.write_text(script.read_text().replace("CHECK_LIMIT=1200", "CHECK_LIMIT=1"))
    run = box.run("--trials", "1", HANG_AT="check-best")
    assert run.returncode == 1
    assert "the final check ran out of time" in run.stderr
    assert box.out.read_text() == "PYBIND11_MODULE best\n"


def test_a_table_that_cannot_be_made_does_not_count_against_the_file(box):
    assert box.run(TABLE_STATUS="2").returncode == 0
    assert box.out.read_text() == "PYBIND11_MODULE best\n"


def test_a_failed_check_spares_what_another_run_has_published_meanwhile(box):
    run = box.run(FAILING="best", MEANWHILE="theirs")
    assert run.returncode == 1
    assert "another run has replaced" in run.stderr
    assert box.out.read_text() == "theirs\n"


def test_a_linked_output_stays_a_link_and_keeps_its_mode(box):
    real = box.folder / "real.cu"
    box.out.symlink_to(real)
    box.run(BROKEN="mcts_cli")
    assert real.read_text() == BASELINE
    real.write_text("PYBIND11_MODULE best\n")
    real.chmod(0o460)
    os.utime(real, (0, 0))
    box.stand_in(
        "mcts_cli", "mkdir -p .lora-mcts/fallbacks; echo a plain >.lora-mcts/fallbacks/1.cu"
    )
    assert box.run(FAILING="best").returncode == 0
    assert box.out.is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("a plain\n", 0o460)
    assert real.stat().st_mtime > 0  # Or a build that uses the file would not notice.


def test_the_search_goes_on_without_its_worker(box):
    run = box.run(BROKEN="lora_worker")
    assert run.returncode == 0
    assert "lora_worker did not build" in run.stderr


def test_what_a_crashed_search_left_is_checked(box):
    run = box.run(SEARCH_STATUS="3")
    assert (run.returncode, run.stdout) == (3, "table of best\n")


@pytest.mark.parametrize(
    ("failing", "left", "status"),
    [
        ("best", "fallback1", 0),
        ("best fallback1", "fallback2", 0),
        ("best fallback1 fallback2", "baseline", 0),
        ("best fallback1 fallback2 baseline", "best", 1),
    ],
)
def test_fall_back_order(box, failing, left, status):
    assert box.run(FAILING=failing).returncode == status
    assert box.out.read_text() == f"PYBIND11_MODULE {left}\n"
    assert box.backups() == ["PYBIND11_MODULE best\n"]


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.parametrize(
    ("stage", "left"),
    [
        ("probe", "baseline"),
        ("configure", "baseline"),
        ("build", "baseline"),
        ("search", "best"),
        ("check-best", "best"),
        ("check-fallback1", "baseline"),
    ],
)
def test_kill_9_leaves_a_whole_file_and_nothing_else(box, stage, left, kill):
    with box.start_and_hang(stage) as process:
        assert len(box.processes()) > 4
        kill(process.pid, signal.SIGKILL)
        eventually(lambda: not box.processes(), seconds=5)
    assert box.out.read_text() == f"PYBIND11_MODULE {left}\n"
    assert list((box.folder / "tmp").iterdir()) == []


@pytest.mark.parametrize("stage", ["search", "check-best"])
def test_a_second_search_is_refused_until_the_first_is_gone(box, stage):
    with box.start_and_hang(stage) as first:
        calls = box.calls("")
        second = box.run()
        assert second.returncode == 1
        assert f"is in use by another run (process {first.pid})" in second.stderr
        assert box.calls("") == calls
        assert box.run("--dump-tree").stdout == "tree\n"
        first.kill()
    assert box.run().returncode == 0


def test_the_search_is_told_that_the_lock_is_its_own(box):
    box.stand_in("mcts_cli", 'echo "$LORA_LOCKED_WORK_DIR"')
    assert box.run("--work-dir", "w", GPU="no").stdout == f"{box.folder}/w\n"


def test_ctrl_c_lets_the_search_wind_up(box):
    box.stand_in(
        "mcts_cli",
        """[[ $* != *--check-flags* ]] || exit 0
        trap 'sleep 0.5; echo wound up; exit' TERM; stage search""",
    )
    process = box.start_and_hang("search")
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=20)[0] == "wound up\n"
    assert process.returncode == 130
    assert box.processes() == []


def test_a_stage_is_stopped_at_its_limit(box):
    (box.root / "hang.sh").write_text('source "${0%/*}/scripts/common.sh"; bounded 1 cmake')
    run = box.run(script="hang.sh", HANG_AT="configure")
    assert run.returncode == 124
    assert "stopped after 1 s: cmake" in run.stderr
    assert box.processes() == []


@pytest.mark.parametrize(
    ("builder", "stage", "kept"),
    [("ninja", "build", True), ("make", "build", False), ("ninja", "configure", False)],
)
def test_a_build_that_was_cut_off_goes_on_only_where_that_is_safe(box, builder, stage, kept):
    (box.folder / "bin/ninja").rename(box.folder / "bin" / builder)
    with box.start_and_hang(stage) as process:
        process.kill()
    (box.root / "build/mcts").mkdir()
    for name in ("mcts/earlier.o", "optimized_lora.cu"):
        (box.root / "build" / name).touch()
    assert box.run().returncode == 0
    assert (box.root / "build/mcts/earlier.o").exists() == kept
    assert (box.root / "build/optimized_lora.cu").exists()


def test_a_build_folder_is_kept_until_its_path_or_tools_change(box):
    box.run()
    box.run()
    assert len(box.calls("cmake -S")) == 1
    box.root = box.root.rename(box.folder / "moved")
    box.run()
    assert len(box.calls("cmake -S")) == 2
    box.run(GCC_VERSION="13")
    assert len(box.calls("cmake -S")) == 3


def test_pack_from_a_checkout_and_again_from_the_archive(box):
    dependencies = [f".deps/{name}.tar.gz" for name in ("abseil-20220623.1", "json-3.11.2")]
    litter = ["build/a.o", "optimized_lora.cu", "scripts/__pycache__/a.pyc", ".deps/other.tar.gz"]

    def pack():
        for name in dependencies + litter:
            (box.root / name).parent.mkdir(exist_ok=True)
            (box.root / name).touch()
        assert box.run("--pack").returncode == 0
        with tarfile.open(box.root / "lora-mcts.tar.gz") as archive:
            return {name.removeprefix("lora-mcts/") for name in archive.getnames()}

    subprocess.run(["git", "init", "--quiet", box.root], check=True)
    names = pack()
    assert names >= {"run.sh", "baseline/optimized_lora.cu", *dependencies}
    assert not names & {*litter, ".git/HEAD"}

    subprocess.run(["tar", "-xzf", box.root / "lora-mcts.tar.gz"], cwd=box.folder, check=True)
    box.root = box.folder / "lora-mcts"
    assert pack() == names


def test_a_download_with_another_checksum_is_refused(box):
    box.stand_in("curl", "echo something else >download")
    box.stand_in("apt-config", "")
    box.stand_in("apt-get", "exit 100")
    run = box.run("--pack")
    assert run.returncode == 1
    assert "the download is not abseil 20220623.1" in run.stderr
    assert box.calls("apt-get")
    assert list(box.root.glob(".deps/*")) == []
