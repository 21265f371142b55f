"""The generator of problems: what it writes, and what it drops."""

import subprocess

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn import functional

from lora_mcts.native import installation
from lora_mcts.tools.generator import compose, sieve
from lora_mcts.tools.generator.generate import main

BENCHMARK = """import torch

class Model(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).relu()

def get_init_inputs():
    return [{k}, {n}]

def get_inputs():
    return [torch.rand({m}, {k})]
"""


def region_of(epilogue, m=2048, n=2048, k=1024, dtype=torch.float32):
    with FakeTensorMode():
        inputs = (torch.empty(shape, dtype=dtype) for shape in ((m, k), (k, n), (m, n)))
        (region,) = compose.regions_of(lambda a, b, e: epilogue(a @ b, e), *inputs)
    return region


def texts(folder):
    return [path.read_text() for path in sorted(folder.iterdir())]


def test_a_seed_gives_the_same_varied_files_and_mcts_cli_takes_them(tmp_path, capsys):
    for name, count, seed in (("a", 12, 1), ("b", 3, 1), ("c", 3, -1)):
        assert main([str(tmp_path / name), f"--count={count}", f"--seed={seed}"]) == 0
    written = texts(tmp_path / "a")
    assert len(set(written)) == 12
    assert written[:3] == texts(tmp_path / "b") != texts(tmp_path / "c")
    assert {"f16" in text for text in written} == {False, True}
    assert "Dropped" in capsys.readouterr().out
    for path in (tmp_path / "a").iterdir():
        check = [installation.plain_cli_path(), "--program", path, "--check-flags"]
        assert subprocess.run(check, capture_output=True, text=True).stderr == ""


@pytest.mark.parametrize(
    ("epilogue", "how", "reason"),
    [
        (lambda y, e: y.relu(), {"m": 128, "n": 128}, "too small"),
        (lambda y, e: y, {"dtype": torch.bfloat16}, "nothing to gain"),
        (lambda y, e: y, {"m": 16384, "n": 16384}, "too large"),
        (lambda y, e: y.sqrt(), {}, "not finite"),
        (lambda y, e: y.exp(), {}, "not finite"),  # Only for inputs that are not scaled.
        (lambda y, e: y.exp(), {"k": 400}, "not finite"),  # Only for the greatest of all its sums.
        (lambda y, e: y.relu().clamp_max(-1), {}, "does not depend"),
        (lambda y, e: y.relu().clamp_max(-1) + e, {}, "does not depend"),
        (lambda y, e: y.sigmoid().amax(1) + 0, {"k": 16384, "m": 512}, "does not depend"),
        (lambda y, e: (y + e) - y - e, {}, "mostly rounding errors"),
    ],
)
def test_what_teaches_nothing_is_dropped(epilogue, how, reason):
    assert reason in sieve.why_dropped(region_of(epilogue, **how), [])


def test_a_benchmarks_sizes_or_its_long_epilogue_are_dropped():
    def mish(y, e):
        return functional.mish(y)

    def relu(y, e):
        return y.relu()

    benchmarks = [region_of(mish), region_of(relu)]
    assert "too like" in sieve.why_dropped(region_of(torch.add, m=2560), benchmarks)
    assert "too like" in sieve.why_dropped(region_of(mish, m=8192), benchmarks)
    assert not sieve.why_dropped(region_of(relu, m=8192), benchmarks)
    assert not sieve.why_dropped(region_of(relu, dtype=torch.float16), benchmarks)


def test_unlike_reads_kernelbenchs_files(tmp_path, capsys):
    main([str(tmp_path / "free"), "--count=6"])
    taken = next(
        text for text in texts(tmp_path / "free") if " fp32" in text and " of " not in text
    )
    m, n, k = taken.split()[1].split("×")
    (tmp_path / "taken.py").write_text(BENCHMARK.format(m=m, n=n, k=k))
    assert main([str(tmp_path / "out"), "--count=6", "--unlike", str(tmp_path / "taken.py")]) == 0
    assert taken not in texts(tmp_path / "out")
    assert "too like a benchmark" in capsys.readouterr().out


def test_a_folder_that_holds_files_is_left_alone(tmp_path, capsys):
    (tmp_path / "0000.ir").write_text("mine")
    assert main([str(tmp_path)]) == 2
    assert "is not empty" in capsys.readouterr().err
    assert texts(tmp_path) == ["mine"]
