"""Finding mcts_cli and building its worker, with a stand-in for CMake."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lora_mcts import UserError
from lora_mcts.native import installation, launcher, worker
from waiting import eventually

ROOT = Path(__file__).resolve().parents[3]

CMAKE = """#!/bin/sh
if [ "$1" != --build ]; then exec mkdir "${2#-B}"; fi
echo >>"$BOX/builds"
echo half >"$2/lora_worker"
chmod +x "$2/lora_worker"
while [ -e "$BOX/hold" ]; do sleep 0.05; done
if [ -e "$BOX/broken" ]; then echo "bench.cc:1: error: no such member"; exit 1; fi
echo whole >"$2/lora_worker"
"""

BUILD = """
import pathlib, sys
from lora_mcts.native import worker
box = pathlib.Path(sys.argv[1])
worker._build_tool = lambda name: str(box / name)
print(worker.cli_with_worker(box / "native", box / "cache"))
"""


def write_program(path, text="#!/bin/sh\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


class Box:
    def __init__(self, folder):
        self.folder = folder
        write_program(folder / "cmake", CMAKE)
        write_program(folder / "cuda/bin/nvcc", "#!/bin/sh\necho 12.4\n")
        write_program(folder / "native/bin/mcts_cli")
        write_program(folder / "native/source/main.cc")

    def build(self):
        return worker.cli_with_worker(self.folder / "native", self.folder / "cache")

    def start_build(self):
        return subprocess.Popen(
            [sys.executable, "-c", BUILD, self.folder],
            cwd=ROOT / "python",
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def builds(self):
        log = self.folder / "builds"
        return len(log.read_text()) if log.exists() else 0


@pytest.fixture(autouse=True)
def nothing_chosen(monkeypatch):
    for name in ("LORA_MCTS_CLI", "LORA_MCTS_CACHE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def box(tmp_path, monkeypatch):
    monkeypatch.setenv("BOX", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    monkeypatch.setattr(worker, "_build_tool", lambda name: str(tmp_path / name))
    yield Box(tmp_path)
    (tmp_path / "hold").unlink(missing_ok=True)


def test_the_cache_is_the_users_unless_another_is_chosen(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert installation.cache_root() == tmp_path / "lora-mcts"
    monkeypatch.setitem(sys.modules, "platformdirs", None)
    with pytest.raises(UserError, match="pip install platformdirs"):
        installation.cache_root()
    monkeypatch.setenv("LORA_MCTS_CACHE", "here")
    assert installation.cache_root() == Path.cwd() / "here"


def test_a_checkout_is_its_own_source_root():
    assert installation.source_root() == ROOT


def test_a_checkout_prefers_the_build_that_has_a_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "_CHECKOUT", tmp_path)
    with pytest.raises(UserError, match="scripts/build.sh"):
        installation.cli_path()
    for folder in ("build", "build-test"):
        write_program(tmp_path / folder / "mcts_cli")
    assert installation.cli_path() == tmp_path / "build/mcts_cli"
    write_program(tmp_path / "build-test/lora_worker")
    assert installation.cli_path() == tmp_path / "build-test/mcts_cli"


def test_a_chosen_program_must_be_one(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("LORA_MCTS_CLI", str(tmp_path / "mine"))
    assert launcher.main() == 1
    assert f"LORA_MCTS_CLI names {tmp_path}/mine, which is not" in capsys.readouterr().err
    assert write_program(tmp_path / "mine") == installation.cli_path()


@pytest.mark.parametrize(
    ("flags", "measures"),
    [
        ("", True),
        ("--budget 4m", True),
        ("--dump-tree", True),
        ("--dump-ir=lowered --trials=5", True),
        ("--apply fuse(main) --measure", True),
        ("--apply=fuse(main)", False),
        ("--dump-ir", False),
        ("--budget 4m -h", False),
        ("--replay journal --trials 5", False),
        ("--report", False),
    ],
)
def test_which_flags_need_a_worker(flags, measures):
    assert launcher.may_measure(flags.split()) == measures


def test_a_worker_is_built_once_and_again_if_it_is_lost(box):
    cli = box.build()
    assert (box.build(), box.builds()) == (cli, 1)
    cli.with_name("lora_worker").unlink()
    with pytest.warns(UserWarning, match="damaged"):
        assert (box.build(), box.builds()) == (cli, 2)
    assert cli.with_name("lora_worker").read_text() == "whole\n"


def test_a_worker_that_may_not_be_run_is_built_again(box):
    box.build().with_name("lora_worker").chmod(0o644)
    assert os.access(box.build().with_name("lora_worker"), os.X_OK)
    assert box.builds() == 2


@pytest.mark.parametrize("change", ["torch", "nvcc", "compiler", "source", "program"])
def test_what_a_worker_depends_on_gives_it_another_folder(box, change, monkeypatch):
    first = box.build()
    files = {
        "nvcc": "cuda/bin/nvcc",
        "compiler": "g++",
        "source": "native/source/main.cc",
        "program": "native/bin/mcts_cli",
    }
    if change == "torch":
        monkeypatch.setattr(torch, "__version__", "2.0.0")
    else:
        changed = write_program(box.folder / files[change], "#!/bin/sh\necho 99\n")
    if change == "compiler":
        monkeypatch.setenv("CXX", str(changed))
    assert box.build() != first


def test_two_processes_share_one_build(box):
    (box.folder / "hold").touch()
    first = box.start_build()
    eventually(box.builds)
    second = box.start_build()
    assert "waiting for another process" in second.stderr.readline()
    (box.folder / "hold").unlink()
    assert first.communicate()[0] == second.communicate()[0] == f"{box.build()}\n"
    assert box.builds() == 1


def test_a_killed_build_is_neither_used_nor_waited_for(box):
    (box.folder / "hold").touch()
    killed = box.start_build()
    eventually(box.builds)
    killed.kill()
    killed.communicate()
    # The killed build's CMake lives on meanwhile.
    again = box.start_build()
    eventually(lambda: box.builds() == 2)
    (box.folder / "hold").unlink()
    cli = Path(again.communicate()[0].strip())
    assert cli.with_name("lora_worker").read_text() == "whole\n"
    assert [path for path in box.folder.glob("cache/*/*") if path.is_dir()] == [cli.parent]


def test_a_failed_build_is_quoted_and_not_kept(box):
    (box.folder / "broken").touch()
    with pytest.raises(UserError, match=r"log is .*\.log\nbench.cc:1: error: no such member"):
        box.build()
    (box.folder / "broken").unlink()
    assert box.build().with_name("lora_worker").read_text() == "whole\n"


def test_a_missing_compiler_is_named(box, monkeypatch):
    monkeypatch.setenv("CXX", "absent++")
    with pytest.raises(UserError, match=r"cannot run absent\+\+: install g\+\+"):
        box.build()


def test_a_cache_that_cannot_be_written_is_named(box):
    (box.folder / "cache").touch()
    with pytest.raises(UserError, match=f"write {box.folder}/cache/.*LORA_MCTS_CACHE"):
        box.build()
