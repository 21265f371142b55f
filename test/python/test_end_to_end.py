"""The real run.sh with no GPU, and its file through the real load(). These take minutes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import compiler_cache
from lora_mcts import extension

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    flags = ["--trials", "6", "--no-library", "--out", "found.cu", "--work-dir", "work"]
    run = subprocess.run(
        ["bash", ROOT / "run.sh", *flags],
        cwd=folder,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""} | compiler_cache.variables(ROOT),
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return folder / "found.cu", run


def test_a_search_without_a_gpu_emits_kernels_and_says_what_it_left_out(search):
    file, run = search
    assert "__global__" in file.read_text()
    assert "not measured" in file.read_text().lower()
    assert "check was skipped" in run.stderr


def test_the_emitted_file_builds_imports_and_is_cached(search, tmp_path, monkeypatch):
    file, _ = search
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.6")
    module = extension.load_extension(file, tmp_path)
    for function in (module.forward, module.plan):
        with pytest.raises(RuntimeError, match="W"):
            function(*[torch.ones(4, 4)] * 4)

    without_load = (
        "import pathlib, sys; from lora_mcts import extension; extension.cpp_extension.load = None;"
        "print(extension.load_extension(*map(pathlib.Path, sys.argv[1:])).forward.__name__)"
    )
    command = [sys.executable, "-c", without_load, file, tmp_path]
    assert subprocess.check_output(command, cwd=ROOT / "python", text=True) == "forward\n"
