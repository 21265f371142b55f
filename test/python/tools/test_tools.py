"""The check and the benchmark, on CPU tensors with a stand-in for the loaded file."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lora_mcts import UserError, benchmark, check
from lora_mcts.tools import command, grader
from lora_mcts.tools.inputs import problem, structure
from stand_ins import CPU, opener, without_low_rank_term, wrong_at


def faults(*inputs):
    raise RuntimeError("an illegal memory access was encountered")


def read_result():
    return dict(line.split(": ") for line in Path("result.out").read_text().splitlines())


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def saved_inputs():
    inputs = problem.draw_inputs(20, "unit", 0, CPU)
    for name, matrix in inputs._asdict().items():
        torch.save(matrix, f"{name}.pt")
    return inputs


@pytest.mark.parametrize(
    ("family", "means", "deviations"),
    [
        ("unit", [0, 0, 0, 0], [1, 1, 1, 1]),
        ("scaled", [0, 0, 0, 0], [1 / 20, 1, 1 / 4, 1 / 20]),
        ("uniform", [0.5] * 4, [12**-0.5] * 4),
    ],
)
def test_families_are_drawn_as_defined(family, means, deviations):
    inputs = problem.draw_inputs(400, family, 0, CPU)
    assert [matrix.shape[1] for matrix in inputs] == [400, 400, 16, 16]
    assert [float(matrix.mean()) for matrix in inputs] == pytest.approx(means, abs=0.05)
    assert [float(matrix.std()) for matrix in inputs] == pytest.approx(deviations, rel=0.05)


def test_the_seed_decides_the_inputs():
    first, again, other = (problem.draw_inputs(8, "unit", seed, CPU).W for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize(
    ("result", "correct", "bit_identical"),
    [
        (torch.tensor([[0.0, 100.0]]), True, True),
        (torch.tensor([[-0.0, 100.0]]), True, False),
        (torch.tensor([[0.9e-4, 100.009]]), True, False),
        (torch.tensor([[1.1e-4, 100.0]]), False, False),
        (torch.tensor([[0.0, 100.011]]), False, False),
        (torch.tensor([[torch.nan, 100.0]]), False, False),
        (torch.tensor([0.0, 100.0]), False, False),
        (torch.tensor([[0.0, 100.0]]).double(), False, False),
        (None, False, False),
    ],
)
def test_judge(result, correct, bit_identical):
    verdict = grader.judge(result, torch.tensor([[0.0, 100.0]]))
    assert (verdict.correct, verdict.bit_identical) == (correct, bit_identical)
    assert bool(verdict.fault) != correct


@pytest.mark.parametrize(
    ("result", "share"),
    [
        ([torch.inf, torch.nan, 1.0], 0),
        ([torch.nan, -torch.inf, 1.0001], 0.5),
        ([torch.inf, torch.nan, 1.0004], 2),
        ([3e38, torch.nan, 1.0], torch.inf),
        ([torch.inf, 0.0, 1.0], torch.inf),
        ([torch.inf, torch.nan, torch.nan], torch.inf),
    ],
)
def test_a_right_result_is_non_finite_just_where_the_reference_is(result, share):
    verdict = grader.judge(torch.tensor(result), torch.tensor([torch.inf, torch.nan, 1.0]))
    assert verdict.correct == (share <= 1)
    assert verdict.tolerance_share == pytest.approx(share, rel=0.01)


@pytest.mark.parametrize("main", [check.main, benchmark.main])
@pytest.mark.parametrize(
    ("flags", "status"), [("", 0), ("--accuracy exact", 1), ("--rtol 1e-6 --atol 0", 1)]
)
def test_the_accuracy_flags_decide_what_passes(main, flags, status):
    flags = f"--sizes 8 --families unit {flags}".split()
    flags += ["--contenders", "ours"] if main is benchmark.main else []
    assert main(flags, opener(lambda *inputs: problem.reference(*inputs) * 1.00001)) == status
    assert main(flags, opener()) == 0


def test_family_lists():
    assert command.parse_families("all,nan@2,unit") == ["unit", "scaled", "uniform", "nan@2"]
    assert len(command.parse_families("sparse")) == len(structure.FACTORS)
    boundary = command.parse_families("boundary")
    assert (boundary[0], boundary[-1]) == ("scaled@1", "scaled@8")
    assert {*boundary, "zero_b@0.25"} < set(command.parse_families("structured"))
    assert float(problem.draw_inputs(400, "scaled@8", 0, CPU).W.std()) == pytest.approx(0.4, 0.05)


@pytest.mark.parametrize("name", structure.PATTERNS)
def test_a_pattern_fits_any_size_and_is_finite_unless_it_says_so(name):
    for size in (1, 2, 7, 65):
        result = problem.reference(*problem.draw_inputs(size, f"{name}@64", 0, CPU))
    finite = float(result.isfinite().float().mean())
    assert 0.9 < finite < 1 if name in ("overflow", "inf", "nan", "inf_a") else finite == 1


@pytest.mark.parametrize(
    ("family", "turn"), [("cancel_random_third", 36), ("cancel_constant_odd", 41)]
)
def test_running_sums_grow_to_the_turn_and_cancel(family, turn):
    W, X, _, _ = problem.draw_inputs(100, family, 0, CPU)
    sums = (W.unsqueeze(2) * X).mean((0, 2)).cumsum(0)
    assert int(sums.argmax()) == turn - 1
    assert abs(sums[-1]) < 0.1 < 2 < sums.max()


def test_structure_catches_a_sum_in_another_order_that_random_inputs_pass(capsys):
    def in_float64(*inputs):
        return problem.reference(*(matrix.double() for matrix in inputs)).float()

    flags = ["--sizes", "200", "--modes", "fp32", "--families"]
    assert check.main([*flags, "scaled,boundary"], opener(in_float64)) == 0
    assert check.main([*flags, "structured"], opener(in_float64)) == 1
    assert "FAIL d=200 cancel_constant_half@64" in capsys.readouterr().out


def test_each_draw_can_be_repeated_by_its_seed():
    seen = []

    def forward(*inputs):
        seen.append(inputs[0])
        return problem.reference(*inputs)

    flags = ["--sizes", "8", "--modes", "fp32", "--seed", "5", "--draws", "3"]
    assert check.main(flags, opener(forward)) == 0
    for seed, W in zip((5, 6, 7), seen, strict=True):
        assert torch.equal(W, problem.draw_inputs(8, "unit", seed, CPU).W)


def test_check_of_saved_inputs_writes_the_graders_result(saved_inputs):
    calls = []

    def forward(*inputs):
        calls.append(inputs)
        return problem.reference(*inputs)

    assert check.main(["--inputs", "."], opener(forward)) == 0
    assert len(calls) == 1 + 10 + 50
    assert all(map(torch.equal, calls[0], saved_inputs))
    result = read_result()
    assert list(result)[:3] == ["correct", "max_abs_err", "rel_l2_err"]
    assert list(result)[3:] == ["student_median_ms", "torch_median_ms", "speedup"]
    assert result["correct"] == "True"
    ratio = float(result["torch_median_ms"]) / float(result["student_median_ms"])
    assert float(result["speedup"]) == pytest.approx(ratio)


def test_a_wrong_result_scores_zero(saved_inputs):
    assert check.main(["--inputs", "."], opener(without_low_rank_term)) == 1
    result = read_result()
    error = without_low_rank_term(*saved_inputs) - problem.reference(*saved_inputs)
    assert (result["correct"], result["speedup"]) == ("False", "0.0")
    assert float(result["max_abs_err"]) == pytest.approx(float(error.abs().max()))


def test_a_fault_is_a_failed_check(capsys):
    assert check.main(["--size", "8"], opener(faults)) == 1
    assert read_result()["correct"] == "False"
    assert "illegal memory access" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "is missing"),
        (lambda path: path.write_text("some text"), "is not a tensor saved by torch.save"),
        (lambda path: path.write_bytes(b""), "is not a tensor saved by torch.save"),
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "is not a tensor saved"),
        (lambda path: torch.save({"B": 1}, path), "holds a dict"),
        (lambda path: torch.save(torch.ones(20, 16).half(), path), "holds torch.float16"),
        (lambda path: torch.save(torch.ones(20, 16).to_sparse(), path), "holds a sparse"),
        (lambda path: torch.save(torch.ones(16, 20), path), "has shape (16, 20)"),
    ],
)
@pytest.mark.usefixtures("saved_inputs")
def test_a_bad_input_file_is_named(spoil, message, capsys):
    spoil(Path("B.pt"))
    assert check.main(["--inputs", "."], opener()) == 2
    assert f"B.pt {message}" in capsys.readouterr().err
    assert not Path("result.out").exists()


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.usefixtures("saved_inputs")
def test_an_input_file_that_is_cut_anywhere_is_named(zipped):
    torch.save(torch.ones(20, 16), "B.pt", _use_new_zipfile_serialization=zipped)
    whole = Path("B.pt").read_bytes()
    for length in [*range(400), *range(400, len(whole), 97)]:
        Path("B.pt").write_bytes(whole[:length])
        with pytest.raises(UserError, match="B.pt is not a tensor"):
            problem.read_inputs(Path())


def test_a_full_gpu_is_not_the_files_fault(capsys):
    def forward(*inputs):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    assert check.main(["--size", "8"], opener(forward)) == 2
    assert "out of memory" in capsys.readouterr().err


# In a process of its own, since PyTorch cannot forget that fp32_precision was set.
FOLLOWS_FP32_PRECISION = """
import torch
from lora_mcts import check
from lora_mcts.tools.inputs import problem
from stand_ins import opener, wrong_at

for owner in torch.backends, torch.backends.cuda.matmul:
    for precision, mode in ("tf32", "tf32"), ("ieee", "fp32"):
        torch.backends.cuda.matmul.fp32_precision = "none"
        owner.fp32_precision = precision
        assert check.main(["--size", "8"], opener(wrong_at(8, mode))) == 1
        assert check.main(["--sizes", "8"], opener()) == 0
        assert problem.current_mode() == mode
"""


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs PyTorch 2.9")
def test_the_check_follows_fp32_precision(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    command = [sys.executable, "-c", FOLLOWS_FP32_PRECISION]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("absent.cu", "absent.cu is missing"),
        ("--inputs absent", "absent is not a folder"),
        ("--result absent/result.out", "cannot write absent/result.out"),
        ("--sizes 9-3", "the range '9-3' is empty"),
        ("--sizes 4,x", "'x' is not a positive whole number"),
        ("--sizes 4-8:0", "'0' is not a positive whole number"),
        ("--modes fp16", "'fp16' is not one of fp32, tf32"),
        ("--size 8 --modes all", "--size does not go with --modes"),
        ("--inputs . --family unit", "--inputs does not go with --family"),
        ("--report cases.txt", "neither .json nor .csv"),
        ("--families unit,spiky", "'spiky' is not a family"),
        ("--family sparse@inf", "'inf' is not a positive factor"),
        ("--draws 0", "'0' is not a positive whole number"),
        ("--rtol nan", "'nan' is not a number from 0 to 1"),
        ("--atol 2", "'2' is not a number from 0 to 1"),
        ("--accuracy exact --atol 0.1", "--atol does not go with --accuracy exact"),
        ("--fast", "--fast"),
    ],
)
def test_a_bad_flag_gets_one_line(flags, message, capsys):
    assert check.main(flags.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_size_lists():
    assert len(command.parse_sizes("all")) == 1025
    assert command.parse_sizes("quoted") == [3584, 3601, 3840, 4000, 4096, 4352, 4607, 4608]
    assert command.parse_sizes("30,1-3,10-20:5,2") == [1, 2, 3, 10, 15, 20, 30]


def test_sweep_counts_each_mode_apart(capsys):
    def plan(W, X, A, B):
        return "library: odd" if len(W) % 2 else "generated: even"

    flags = ["--sizes", "8-11", "--report", "cases.json"]
    assert check.main(flags, opener(wrong_at(9, "tf32"), plan)) == 1
    _, fp32, tf32, worst, failure = capsys.readouterr().out.splitlines()
    assert fp32.split() == ["fp32", "unit", "4", "0", "4", "2", "(50.0%)", "0"]
    assert tf32.split()[:-1] == ["tf32", "unit", "4", "1", "3", "2", "(50.0%)"]
    assert worst.endswith("of the tolerance, at d=9 unit tf32 seed=0")
    assert failure.startswith("FAIL d=9 unit tf32")
    assert problem.current_mode() == "fp32"
    report = json.loads(Path("cases.json").read_text())
    assert report["version"] == 1
    assert [(c["size"], c["mode"]) for c in report["cases"] if not c["correct"]] == [(9, "tf32")]


def test_sweep_of_a_file_without_plan_writes_csv():
    flags = ["--sizes", "5,6", "--families", "all", "--modes", "fp32", "--report", "cases.csv"]
    assert check.main(flags, opener()) == 0
    rows = list(csv.DictReader(Path("cases.csv").read_text().splitlines()))
    assert [(row["size"], row["family"], row["correct"]) for row in rows] == [
        (size, family, "True") for size in "56" for family in problem.FAMILIES
    ]


def test_sweep_stops_at_a_fault(capsys):
    assert check.main(["--sizes", "5-9"], opener(faults)) == 1
    assert capsys.readouterr().out.count("illegal memory access") == 1
