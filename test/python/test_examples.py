"""The problems in examples/, and the walkthrough that follows one of them."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lora_mcts.extension import load_extension

ROOT = Path(__file__).resolve().parents[2]
CLI = Path(os.environ.get("LORA_MCTS_CLI", ROOT / "build-test/mcts_cli"))
WALKTHROUGH = (ROOT / "docs/walkthrough.md").read_text()

pytestmark = pytest.mark.skipif(not CLI.exists(), reason="mcts_cli is not built")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def blocks(language):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", WALKTHROUGH, re.MULTILINE | re.DOTALL)
    return [text for each, text in found if each == language]


def test_the_walkthrough_quotes_its_file_and_what_its_commands_print():
    printed = (ROOT / "examples/gemm_bias_gelu.ir").read_text()
    for flags in re.findall(r"build/mcts_cli (.*--apply '[^']*')", WALKTHROUGH):
        printed += subprocess.check_output([CLI, *shlex.split(flags)], cwd=ROOT, text=True)
    quoted = blocks("") + blocks("cuda")
    assert len(quoted) >= 9
    assert [text for text in quoted if text not in printed] == []


@pytest.fixture
def search(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    major, minor = torch.cuda.get_device_capability()
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", f"{major}.{minor}{'a' if major == 9 else ''}")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))

    def run(name):
        flags = ["--sizes", "4096", "--trials", "8", "--no-library", "--counters", "none"]
        subprocess.run([CLI, "--program", ROOT / f"examples/{name}.ir", *flags], check=True)
        file = tmp_path / f"optimized_{name}.cu"
        assert "Measured on" in file.read_text()
        return file

    return run


@needs_gpu
def test_the_walkthroughs_python_runs_a_generated_kernel(search):
    search("gemm_bias_gelu")
    (script,) = blocks("python")
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.splitlines()[-1].startswith("generated")


@needs_gpu
def test_a_searched_softmax_agrees_with_pytorch(search, tmp_path):
    module = load_extension(search("gemm_softmax"), tmp_path)
    for m, k, n in ((4096, 1024, 4096), (333, 77, 1001)):
        X, W = torch.randn(m, k, device="cuda"), torch.randn(k, n, device="cuda") / k**0.5
        torch.testing.assert_close(module.forward(X, W), (X @ W).softmax(1), rtol=1e-4, atol=1e-8)
        assert m != 4096 or module.plan(X, W).startswith("generated")
