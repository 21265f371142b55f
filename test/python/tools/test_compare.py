"""compare.py, on studies and on the subspace that was measured on an H100."""

import json
import lzma
from pathlib import Path

import pytest

from lora_mcts.tools import compare

ROOT = Path(__file__).resolve().parents[3]
CLI = ROOT / "build-test/mcts_cli"
JOURNAL = ROOT / "test/data/subspace.jsonl.xz"
EARLIER = ROOT / "test/data/other_sizes.jsonl.xz"

pytestmark = pytest.mark.skipif(not CLI.exists(), reason="needs build-test/mcts_cli")


def run(*arguments):
    return compare.main([*map(str, arguments), "--cli", str(CLI)])


def trials_needed(table):
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    return {row[0]: [float(cell.removeprefix("over ")) for cell in row[1:3]] for row in rows}


def test_the_search_keeps_its_lead(tmp_path, capsys):
    plot = tmp_path / "plot.png"
    flags = ["--seeds", 31, "--trials", 120, "--plot", plot]
    assert run(JOURNAL, "--warm-start", EARLIER, *flags) == 0
    guided, blind = map(trials_needed, capsys.readouterr().out.strip().split("\n\n"))
    assert guided["MCTS"][1] <= guided["random"][1] / 3
    assert blind["MCTS"][1] <= blind["random"][1] / 2
    assert blind["MCTS, warm start"][0] <= blind["MCTS"][0] / 2
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_a_missing_program_is_not_guessed(tmp_path, capsys):
    lines = lzma.decompress(JOURNAL.read_bytes()).splitlines(keepends=True)
    journal = tmp_path / "journal.jsonl"
    journal.write_bytes(b"".join(lines[:700] + lines[701:]))
    assert run(journal) == 2
    assert "the journal lacks a choice of" in capsys.readouterr().err


def test_an_ordinary_search_is_no_subspace(capsys):
    assert run(EARLIER) == 2
    assert "had no --subspace" in capsys.readouterr().err


def study(path, **fields):
    curves = {"MCTS": [[1, 1.95, 2], [1, 1, 1.96]], "greedy": [[1], []]}
    path.write_text(json.dumps({"finished": True, "best": 2, "curves": curves} | fields))
    return path


def test_studies_are_pooled_as_shares_of_each_ones_best(tmp_path, capsys):
    assert run(study(tmp_path / "a.json"), study(tmp_path / "b.json", best=4)) == 0
    pooled, each = capsys.readouterr().out.strip().split("\n\n")
    assert "| greedy | over 3 | over 3 | 12.5% |" in pooled
    assert "| a | 2.5 | over 3 | 99.0% |\n| b | over 3 | over 3 | 49.5% |" in each


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"finished": False}, "was cut short"),
        ({"best": 0}, "no candidate"),
        ({"curves": [[1]]}, "is not what mcts_cli --study prints"),
    ],
)
def test_a_study_without_a_result_is_refused(fields, cause, tmp_path, capsys):
    assert run(study(tmp_path / "a.json", **fields)) == 2
    assert cause in capsys.readouterr().err
