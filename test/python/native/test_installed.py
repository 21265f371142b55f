"""A real wheel, in a new environment, once the sources that it was built from are gone."""

import json
import os
import shutil
import site
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import compiler_cache

ROOT = Path(__file__).resolve().parents[3]
MPIRUN = shutil.which("mpirun.openmpi") or shutil.which("mpirun")
SEARCH = ["--trials", "2", "--sizes", "4096", "--mode", "fp32", "--no-library"]

# The command itself, but PyTorch claims a GPU.
WITH_GPU = (
    "import sys, torch; torch.cuda.is_available = lambda: True;"
    "from lora_mcts.native.launcher import main; sys.exit(main())"
)


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def sources():
    """In a packed archive, too, which is no repository."""
    for folder in ("cmake", "emitter", "ir", "mcts", "profiler", "python", "scripts", "transforms"):
        yield from (path for path in (ROOT / folder).rglob("*") if path.is_file())
    yield from (ROOT / name for name in ("CMakeLists.txt", "README.md", "pyproject.toml"))
    yield from (ROOT / ".gitignore", *ROOT.glob(".deps/*"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    copy = folder / "sources"
    for path in sources():
        target = copy / path.relative_to(ROOT)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target)
    variables = {"CXX": "g++"} | dict(os.environ) | compiler_cache.variables(copy)
    pip_wheel = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder]
    run(*pip_wheel, "--config-settings=build-dir=build", copy, env=variables)
    shutil.rmtree(copy)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def prefix(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed") / "a new environment"
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    # It borrows pip and PyTorch, whose download would take minutes.
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(folder / "bin/python", "-m", "pip", "install", wheel)
    return folder


@pytest.fixture(scope="module")
def native(prefix):
    (folder,) = prefix.glob("lib/python*/site-packages/lora_mcts/_native")
    return folder


@pytest.fixture(autouse=True)
def as_a_user(prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(prefix / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("LORA_MCTS_CACHE", str(tmp_path / "cache"))
    for name in ("PYTHONPATH", "LORA_MCTS_CLI"):
        monkeypatch.delenv(name, raising=False)


def test_the_wheel_holds_every_file_of_the_package_and_suits_any_python(wheel):
    files = (ROOT / "python/lora_mcts").rglob("*")
    wanted = (path for path in files if path.is_file() and "__pycache__" not in path.parts)
    with zipfile.ZipFile(wheel) as archive:
        assert {str(path.relative_to(ROOT / "python")) for path in wanted} < {*archive.namelist()}
    assert "-py3-none-linux_" in wheel.name


def test_the_program_needs_only_the_compilers_libraries(native):
    loaded = [line.split() for line in run("ldd", native / "bin/mcts_cli").stdout.splitlines()]
    foreign = {words[0] for words in loaded if "=>" in words and str(native) not in " ".join(words)}
    standard = {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt", "libstdc++"}
    assert "libc.so.6" in foreign
    assert {name.partition(".")[0] for name in foreign} <= standard


def test_the_command_searches_on_the_cost_model_and_builds_nothing():
    run("mcts_cli", *SEARCH)
    emitted = Path("optimized_lora.cu").read_text()
    assert "__global__" in emitted
    assert "not measured" in emitted.lower()
    assert Path(".lora-mcts/report.html").exists()
    assert not Path("cache").exists()


def test_torch_compile_finds_the_backend_by_its_name():
    script = """if True:
        import torch
        fast = torch.compile(lambda a: a @ a, backend="lora_mcts")
        assert fast(torch.ones(2, 2)).tolist() == [[2, 2], [2, 2]]"""
    assert "lora_mcts leaves matmuls to Inductor" in run("python", "-c", script).stderr


def test_a_bad_flag_keeps_its_message_and_status():
    assert "unknown flag `--fast`" in run("mcts_cli", "--fast", status=2).stderr


def test_the_command_may_be_named_as_the_program(prefix, monkeypatch):
    monkeypatch.setenv("LORA_MCTS_CLI", str(prefix / "bin/mcts_cli"))
    assert "Usage: mcts_cli" in run("mcts_cli", "--help", timeout=60).stdout


def test_built_files_are_cached_outside_the_environment(tmp_path):
    ask = "from lora_mcts.native.installation import extension_cache; print(extension_cache())"
    assert Path(run("python", "-c", ask).stdout.strip()) == tmp_path / "cache/extensions"


def test_the_runtimes_headers_are_installed(native):
    ask = "from lora_mcts.native.installation import source_root; print(source_root())"
    root = Path(run("python", "-c", ask).stdout.strip())
    assert root.is_relative_to(native)
    for header in (ROOT / "ir/order.h", *ROOT.glob("emitter/runtime/*.h")):
        assert (root / header.relative_to(ROOT)).read_bytes() == header.read_bytes()


def test_the_command_runs_under_mpirun():
    if not (MPIRUN and (ROOT / "build-test/lora_mpi.so").exists()):
        pytest.skip("needs a build with Open MPI")
    ranks = [MPIRUN, "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    search = run(*ranks, "mcts_cli", *SEARCH, stdin=subprocess.DEVNULL)
    assert "Trials by rank" in search.stdout + search.stderr
    assert "__global__" in Path("optimized_lora.cu").read_text()


def greeting_of(worker):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.shutdown(socket.SHUT_WR)
        run("sh", "-c", 'exec "$0" --cpu 3<&0', worker, stdin=theirs)
        return json.loads(ours.makefile().readline())["hello"]


def test_the_worker_is_built_on_first_use_and_milestones_reach_the_installed_python(
    prefix, monkeypatch
):
    assert "building" not in run("python", "-c", WITH_GPU, "--help").stderr
    first = run("python", "-c", WITH_GPU, *SEARCH)
    assert "building the GPU worker" in first.stderr
    (worker,) = Path.cwd().glob("cache/workers/*/*/lora_worker")
    version = run("python", "-c", "import torch; print(torch.__version__)").stdout.strip()
    assert greeting_of(worker)["library"] == f"torch {version.partition('+')[0]}"

    assert "building" not in run("python", "-c", WITH_GPU, *SEARCH).stderr

    # With this GPU, the search gets as far as asking Python to time torch.compile on it.
    programs = shutil.copytree(worker.parent, Path("programs").resolve())
    (programs / "lora_worker").unlink()
    (programs / "lora_worker").symlink_to(ROOT / "test/profiler/fake_worker.py")
    monkeypatch.setenv("LORA_MCTS_CLI", str(programs / "mcts_cli"))
    (module,) = prefix.glob("lib/python*/site-packages/lora_mcts/tools/compiled.py")
    module.write_text("print(1.25)")
    second = run("python", "-c", WITH_GPU, "--trials", "1", *SEARCH[2:], "--reward", "milestone")
    assert "torch.compile measures 1.25x" in second.stderr
