"""The benchmark, on CPU tensors with a stand-in for the loaded file."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from lora_mcts import benchmark
from lora_mcts.tools import contenders, tables
from lora_mcts.tools.inputs import problem
from stand_ins import CPU, opener, without_low_rank_term, wrong_at


def row(size, wrong=(), **times):
    timings = {name: tables.Timing(ms, name not in wrong) for name, ms in times.items()}
    return tables.Row(size, timings, "")


def test_it_names_its_slowest_family(capsys):
    def forward(W, X, A, B):
        time.sleep(0 if B.any() else 0.002)
        return problem.reference(W, X, A, B)

    flags = "--sizes 8 --modes fp32 --contenders ours --families nan@1,zero_b@1,unit"
    assert benchmark.main(flags.split(), opener(forward)) == 0
    assert capsys.readouterr().out.endswith("on zero_b@1 at d=8\n")


def test_a_mean_counts_only_where_all_pass(capsys):
    flags = ["--sizes", "8,9", "--families", "scaled", "--contenders", "ours,addmm,limit"]
    assert benchmark.main(flags, opener(wrong_at(9, "tf32"))) == 1
    fp32, tf32 = capsys.readouterr().out.split("tf32 mode, scaled inputs")
    assert "mm + addmm_" in fp32
    assert (fp32.count("FAILS"), fp32.count("not counted")) == (0, 0)
    assert (tf32.count("FAILS"), tf32.count("not counted")) == (1, 1)
    assert "| tf32 | `scaled` | fails (" in tf32


def test_it_compiles_for_each_size_and_passes_whatever_a_rival_does(monkeypatch, capsys):
    compiled = []

    def compile_wrongly(function, dynamic):
        compiled.append(function)
        return without_low_rank_term

    monkeypatch.setattr(torch, "compile", compile_wrongly)
    flags = "--sizes 8,9 --modes fp32 --contenders ours,compile"
    assert benchmark.main(flags.split(), opener()) == 0
    assert compiled == [problem.reference] * 2
    assert capsys.readouterr().out.count("not counted") == 3


def test_table_arithmetic():
    rows = [row(4096, eager=2, ours=1), row(4096, eager=8, ours=1)]
    *_, first, _, means = tables.format_table(rows).splitlines()
    assert first.split("|")[2].split() == ["1.000", "138.5", "2.000x"]
    assert means.split("|")[1].split() == ["4.000", "34.6", "1.000x"]
    assert means.split("|")[2].split() == ["1.000", "138.5", "4.000x"]


def test_summary_gives_means_verdicts_and_the_share_of_the_limit():
    rows = [
        row(8, eager=2, ours=1, triton=4, limit=0.5),
        row(9, eager=8, ours=1, triton=4, limit=0.5, wrong=["triton"]),
    ]
    assert tables.format_summary({"fp32": {"unit": rows}}).splitlines() == [
        "| Mode | Inputs | ours | Triton tf32x3 | our share of the limit |",
        "| --- | --- | --- | --- | --- |",
        "| fp32 | `unit` | 4.00× | fails (1.00×) | 50% |",
    ]


@pytest.mark.parametrize(("mode", "products"), [("fp32", 3), ("tf32", 1)])
def test_the_limit_does_the_fp16_work_of_its_mode(mode, products):
    with problem.math_mode(mode):
        limit = contenders.limit(65, CPU)
    with FlopCounterMode(display=False) as counter:
        assert limit(None, None, None, None).dtype == torch.float16
    assert counter.get_total_flops() == products * 2 * 128**3


def test_the_triton_contender_is_right_in_tritons_interpreter():
    script = """
import torch
from lora_mcts.tools import contenders
from lora_mcts.tools.inputs import problem
inputs = problem.draw_inputs(131, "scaled", 0, torch.device("cpu"))
torch.testing.assert_close(contenders.rival("triton")(*inputs), problem.reference(*inputs))
"""
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_kernels_are_listed_for_each_contender(capsys):
    flags = "--sizes 8 --modes fp32 --families unit --contenders ours --kernels"
    assert benchmark.main(flags.split(), opener(lambda W, X, A, B: W.tanh())) == 1
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if " ms  aten" in line]
    assert [line[-1] for line in lines if line[0] == "ours"] == ["aten::tanh"]
    assert "aten::mm" in [line[-1] for line in lines if line[0] == "eager"]


def test_the_plot_has_a_panel_for_each_mode_and_family(tmp_path):
    path = tmp_path / "speed.svg"
    flags = f"--sizes 8,9 --families unit,scaled --contenders ours,limit --plot {path}"
    assert benchmark.main(flags.split(), opener()) == 0
    for text in ("fp32 mode, unit inputs", "tf32 mode, scaled inputs", "fp16 limit"):
        assert text in path.read_text()


@pytest.mark.parametrize(
    ("flags", "hidden", "message"),
    [
        ("--plot speed.txt", "", "must end in one of .png, .svg, .pdf"),
        ("--plot nowhere/speed.png", "", "nowhere is not a folder"),
        ("--plot speed.png", "lora_mcts.tools.plot", "--plot needs matplotlib"),
        ("--contenders triton", "lora_mcts.tools.triton_product", "triton needs Triton"),
    ],
)
def test_what_cannot_be_done_is_said_before_timing(flags, hidden, message, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, hidden, None)
    assert benchmark.main(["--sizes", "8", *flags.split()], opener()) == 2
    assert message in capsys.readouterr().err
    assert not Path("speed.png").exists()
