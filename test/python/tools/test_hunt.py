"""The catalogue of matrices, the hunt, and long sweeps of them, on the CPU."""

import json
import math
import signal
from pathlib import Path

import pytest
import torch

from lora_mcts import check
from lora_mcts.tools import command
from lora_mcts.tools.inputs import catalogue, hunt, problem
from stand_ins import CPU, opener, without_low_rank_term


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines_of(kind, size=256):
    return catalogue.pooled(kind, size, 0, CPU)


def in_float64(*inputs):
    return problem.reference(*(matrix.double() for matrix in inputs)).float()


def assert_well_formed(inputs, size):
    for matrix, width in zip(inputs, (size, size, 16, 16), strict=True):
        assert (matrix.shape, matrix.dtype) == ((size, width), torch.float32)
        assert matrix.is_contiguous()
        assert matrix.isfinite().all()


def seeds_where(condition, count=3):
    seeds = [seed for seed in range(500) if condition(hunt.recipe(seed))][:count]
    assert len(seeds) == count
    return seeds


@pytest.mark.parametrize("kind", catalogue.KINDS)
def test_a_kind_fits_any_size_and_is_near_unit_scale(kind):
    for size in (1, 2, 7, 130):
        assert_well_formed(problem.draw_inputs(size, f"{kind}*{kind}@8", 0, CPU), size)
    assert 0.05 < lines_of(kind).square().mean().sqrt() < 25


@pytest.mark.parametrize(
    ("kind", "most"), [("int4", 15), ("int4_affine", 16), ("ternary", 3), ("period7", 7)]
)
def test_lines_of_few_values(kind, most):
    assert max(len(line.unique()) for line in lines_of(kind)) == most


def test_nf4_has_sixteen_levels_in_a_block():
    assert max(len(block.unique()) for block in lines_of("nf4").reshape(-1, 64)) == 16


@pytest.mark.parametrize("kind", ["dct", "hadamard", "orthogonal"])
def test_orthogonal_kinds(kind):
    lines = lines_of(kind)[1:]
    assert torch.allclose(lines @ lines.t() / 256, torch.eye(255), atol=1e-5)


def test_a_pair_lies_along_k_and_keeps_its_significands():
    W, X, _, _ = problem.draw_inputs(200, "bf16*sorted@8", 0, CPU)
    assert torch.equal(W, W.bfloat16().float())
    assert float(W.std()) == pytest.approx(8 / 16, rel=0.05)
    assert (X.diff(dim=0) >= 0).all()
    W, X, _, _ = problem.draw_inputs(16, "normal*normal@4", 0, CPU)
    assert not torch.equal(W, X.t())


def test_groups_of_pairs():
    assert command.parse_families("dct*ones") == ["dct*ones@1", "dct*ones@8", "dct*ones@64"]
    assert len(command.parse_families("pairs")) == 3 * 42**2
    assert check.main(["--families", "dct*spiky"]) == 2


def test_stresses_start_from_unit():
    zero_b, channels, large, tails = (
        problem.draw_inputs(200, family, 0, CPU) for family in command.parse_families("stress")
    )
    assert not zero_b.B.any()
    deviations = [zero_b.W.std(), channels.X[100].std(), channels.X[1].std(), large.X.std()]
    assert deviations == pytest.approx([1, 200, 1, 1e4], rel=0.2)
    assert tails.W.abs().max() > 20 * tails.W.std() > 20


@pytest.mark.parametrize("size", [1, 5, 67])
def test_a_recipe_is_well_formed_and_repeats_whatever_was_drawn_before(size):
    drawn = [problem.draw_inputs(size, "hunt", seed, CPU) for seed in range(400)]
    for seed, inputs in enumerate(drawn):
        assert_well_formed(inputs, size)
        catalogue.pooled.cache_clear()
        assert all(map(torch.equal, inputs, problem.draw_inputs(size, "hunt", seed, CPU)))


def test_those_seeds_reach_every_kind_and_operation():
    text = " ".join(str(hunt.recipe(seed)) for seed in range(400))
    operations = [f"{name}(" for name in (*hunt._UNARY, *hunt._BINARY, *hunt._RELATIONS, "inverse")]
    assert [name for name in (*catalogue.KINDS, *operations) if name not in text] == []


def test_the_gain_sets_the_scale():
    for seed in seeds_where(lambda recipe: recipe.low_rank == "zero" and not recipe.w.steps):
        W, _, _, B = problem.draw_inputs(64, "hunt", seed, CPU)
        assert abs(math.log2(W.norm() / 8 / hunt.recipe(seed).gain)) <= 0.5
        assert not B.any()


def test_a_cancelling_term_leaves_little_of_w():
    for seed in seeds_where(lambda recipe: recipe.low_rank == "cancelling", 10):
        W, _, A, B = problem.draw_inputs(64, "hunt", seed, CPU)
        assert (W + A @ B.t()).norm() <= 0.01 * W.norm()


def test_an_inverse_gives_a_diagonal_product():
    for seed in seeds_where(lambda r: "inverse" in str(r) and r.low_rank != "cancelling"):
        W, X, _, _ = problem.draw_inputs(64, "hunt", seed, CPU)
        assert torch.allclose(W @ X / (W[0] @ X[:, 0]), torch.eye(64), atol=1e-5)


def test_the_hunt_finds_another_order_of_summation_and_says_how(capsys):
    flags = ["--sizes", "100", "--modes", "fp32", "--families", "hunt", "--draws", "40"]
    assert check.main([*flags, "--report", "cases.json"], opener(in_float64)) == 1
    cases = json.loads(Path("cases.json").read_text())["cases"]
    failure = next(case for case in cases if not case["correct"])
    assert failure["recipe"] == str(hunt.recipe(failure["seed"]))
    assert f"fail allclose\n  {failure['recipe']}\n" in capsys.readouterr().out
    alone = ["--size", "100", "--family", "hunt", "--seed", str(failure["seed"])]
    assert check.main(alone, opener(in_float64)) == 1
    assert f"recipe: {failure['recipe']}\nfault: {failure['fault']}" in capsys.readouterr().out


def test_pairs_share_one_row_of_the_summary(capsys):
    flags = ["--sizes", "9", "--modes", "fp32", "--families", "dct*ones,mask*nf4@2"]
    assert check.main(flags, opener()) == 0
    _, row = capsys.readouterr().out.splitlines()
    assert row.split()[:4] == ["fp32", "pairs", "4", "0"]


@pytest.fixture
def interruptible():
    """A shell's background job starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize(
    ("forward", "status"), [(problem.reference, 2), (without_low_rank_term, 1)]
)
def test_a_stopped_sweep_reports_its_cases_and_does_not_pass(stop, forward, status, capsys):
    calls = []

    def stopping(*inputs):
        calls.append(inputs)
        if len(calls) == 4:
            signal.raise_signal(stop)
        return forward(*inputs)

    before = signal.getsignal(signal.SIGTERM)
    flags = ["--sizes", "8", "--modes", "fp32", "--draws", "9", "--report", "cases.json"]
    assert check.main(flags, opener(stopping)) == status
    printed = capsys.readouterr()
    assert printed.out.splitlines()[1].split()[:3] == ["fp32", "unit", "3"]
    assert "stopped after 3 of 9 cases" in printed.err
    assert len(json.loads(Path("cases.json").read_text())["cases"]) == 3
    assert signal.getsignal(signal.SIGTERM) == before
