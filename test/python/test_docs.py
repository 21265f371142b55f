"""Runs the commands that the docs show, with no GPU, and as briefly as their flags allow.

The scripts in scripts/, run.sh and pip have tests of their own, or are what runs this one.
"""

import lzma
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "build-test"

START = r"(?:\w+=\S+ )*(?:mpirun .*? )?(?:python3? |build/|build-test/|mcts_cli -)"
# A command goes on after a backslash, or inside quotes.
IN_BLOCK = re.compile(rf"^ {{4,}}({START}(?:\\\n|'[^']*'|[^\n'#])*)", re.MULTILINE)
IN_TEXT = re.compile(r"`((?:python3? |(?:build/)?mcts_cli -)[^`\n]*)`")

PLACEHOLDERS = {"FILE": ["optimized_lora.cu"], "DIR": ["inputs"], "FLAGS": []}
NO_SEARCH = r"--(apply|dump-|list-passes|report|replay|help)"
TINY_MODEL = "--device cpu --hidden 64 --intermediate 96 --layers 1 --batch 2 --length 32 --steps 2"

# The first pattern that a command matches gives it more flags, its status, and words it must print.
RULES = [
    (r"mcts_cli --serve", "", 0, r"estimates"),
    (r"mcts_cli .*--study", "--seeds 1 --trials 1", 0, r'"finished":true'),
    (rf"mcts_cli .*{NO_SEARCH}", "", 0, r"\w"),
    (r"mcts_cli", "--trials 1", 0, r"Wrote \S+\.cu"),
    (r"build(-test)?/\w+_test", "--gtest_list_tests", 0, r"(?m)^  \w"),
    (r"-m pytest", "--collect-only -p no:cacheprovider", 0, r"tests? collected"),
    (r"compare\b", "--seeds 1 --trials 10", 0, r"\| MCTS \|"),
    (r"finetune\.py", TINY_MODEL, 0, r"A step takes"),
    (r"trainer\.py", "--hidden 64 --length 16 --steps 2 --seeds 2", 0, r"The means are"),
    (r"train_mlp\.py", "--width 8 --batch 8 --steps 2", 0, r"A step takes"),
    (r"generate_problems\.py", "--count 2", 0, r"Kept 2"),
    (r"train_priors\.py", "", 0, r"learned, unseen"),
    (r"\b(check|benchmark)", "", 2, r"finds no GPU"),
]


def documented_commands():
    commands = {}
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        text = page.read_text()
        for command in IN_BLOCK.findall(text) + IN_TEXT.findall(text):
            command = re.sub(r" \[--[^]]*\]|\\\n|^mpirun .*?(?=build/)", "", command)
            commands[" ".join(command.split())] = None
    return sorted(commands)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """What the commands expect to find, in a folder that they may write to."""
    if not (BUILT / "mcts_cli").exists():
        pytest.skip("build-test/mcts_cli is not built")
    monkeypatch.chdir(tmp_path)
    for name in ("build", "docs", "inputs", "study", ".lora-mcts"):
        Path(name).mkdir()
    for name in ("python", "examples", "test", "build-test", "pyproject.toml"):
        Path(name).symlink_to(ROOT / name)
    Path("build/mcts_cli").symlink_to(BUILT / "mcts_cli")
    shutil.copytree(ROOT / "docs/study", "docs/study")
    for name in ("training", "unseen"):
        first_twenty = ["--wildcards", f"{name}/00[01]*"]  # Training on all takes a minute.
        subprocess.run(["tar", "xf", f"docs/study/{name}.tar.xz", *first_twenty], check=True)
    monkeypatch.setenv("LORA_MCTS_CLI", str(BUILT / "mcts_cli"))
    shutil.copy(ROOT / "baseline/optimized_lora.cu", ".")
    Path("traces.txt").write_text("library(down)\n")
    for name in "WXAB":
        torch.save(torch.ones(4, 4), f"inputs/{name}.pt")
    journal = lzma.decompress(Path("test/data/subspace.jsonl.xz").read_bytes())
    Path("study/journal.jsonl").write_bytes(journal)
    Path(".lora-mcts/journal.jsonl").symlink_to(tmp_path / "study/journal.jsonl")
    monkeypatch.setenv("PATH", str(tmp_path / "build"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("LORA_MCTS_CACHE", str(tmp_path / "cache"))


def test_commands_are_found_in_blocks_in_text_and_across_lines():
    commands = documented_commands()
    assert "build/mcts_cli --dump-tree" in commands
    assert "python -m lora_mcts.check optimized_lora.cu" in commands
    assert any(command.endswith("specialise(main)'") for command in commands)
    assert any(command.endswith("--out study/best.cu") for command in commands)


@pytest.mark.parametrize("command", documented_commands())
@pytest.mark.usefixtures("checkout")
def test_a_documented_command_does_its_job(command):
    rule = next((rule for rule in RULES if re.search(rule[0], command)), None)
    assert rule, "RULES does not say what to expect of this command"
    _, more, status, words = rule
    spelled = PLACEHOLDERS | {"python": [sys.executable], "python3": [sys.executable]}
    spelled |= {
        word: list(Path().glob(word)) for word in command.split() if word.endswith("*.json")
    }
    arguments = [each for word in shlex.split(command) for each in spelled.get(word, [word])]
    run = subprocess.run(
        ["env", *arguments, *more.split()], input="", capture_output=True, text=True
    )
    assert run.returncode == status, run.stdout + run.stderr
    assert re.search(words, run.stdout + run.stderr)


@pytest.mark.parametrize(
    "module",
    [
        "benchmark",
        "check",
        "tools.compare",
        "native.launcher",
        "tools.benchmark_layers",
        "tools.benchmark_step",
        "tools.generator.generate",
        "tools.kernelbench",
    ],
)
@pytest.mark.usefixtures("checkout")
def test_a_module_with_a_command_runs_it(module, monkeypatch):
    monkeypatch.setenv("LORA_MCTS_CLI", str(BUILT / "mcts_cli"))
    command = [sys.executable, "-m", f"lora_mcts.{module}", "--help"]
    assert "usage" in subprocess.check_output(command, text=True).lower()
