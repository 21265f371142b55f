"""torch.compile's backend on the layers' bench, where the CPU passes for a GPU.

Inductor, the problem files, the emitter, nvcc, the host and the cache are the real ones.
"""

import copy
import json
import re
import sys
import warnings

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import lora_mcts
from layers_bench import HERE
from lora_mcts import UserError
from lora_mcts.native import host, installation, modules, toolchain
from lora_mcts.regions import choice, tuning
from lora_mcts.tools import kernelbench
from lora_mcts.tuning import measure

pytest_plugins = ["layers_bench"]

ROWS, IN, HIDDEN, OUT = 128, 40, 56, 48


@pytest.fixture
def real_cli_path(real_cli):
    return installation.plain_cli_path()


@pytest.fixture
def regions(real_cli_path, bench, tmp_path, monkeypatch):
    """The bench, whose `runs` has the rows of each call that a kernel has served."""
    cli = tmp_path / "region_cli"
    cli.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{HERE / "regions_cli.py"}" "$@"\n')
    cli.chmod(0o755)
    monkeypatch.setenv("LORA_MCTS_CLI", str(cli))
    monkeypatch.setenv("REAL_CLI", str(real_cli_path))
    monkeypatch.setattr(tuning, "_LITTLE_WORK", 0)
    monkeypatch.setattr("torch._inductor.fx_passes.joint_graph.check_device", lambda *given: True)
    load = host.load_region_kernel

    class Watched:
        def __init__(self, *given):
            self.kernel = load(*given)
            self.unmet = self.kernel.unmet

        def run(self, inputs):
            bench.runs.append(len(inputs[0]))
            return self.kernel.run(inputs)

    monkeypatch.setattr(host, "load_region_kernel", Watched)
    return bench


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    def forget():
        torch.compiler.reset()
        choice._failures.clear()
        choice._warn_once.cache_clear()
        monkeypatch.setattr("lora_mcts.regions.report._graphs", [])

    forget()
    return forget


def compiled(model, dynamic=None, **options):
    options = {"progress": False} | options
    return torch.compile(model, backend="lora_mcts", dynamic=dynamic, options=options)


def mlp():
    return nn.Sequential(nn.Linear(IN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, OUT))


def linear():
    return nn.Linear(IN, HIDDEN).requires_grad_(False)


def outcomes(fast):
    return [(row.region, row.reason) for row in lora_mcts.explain(fast).rows]


def rows_served(bench, fast, model, x):
    fast(x)  # A trial's calls do not count.
    bench.runs.clear()
    assert_close(fast(x), model(x))
    return bench.runs


@torch.no_grad()
def test_a_model_is_tuned_once_and_then_starts_from_the_cache(regions, new_process, capsys):
    model, x = mlp(), torch.randn(2, ROWS // 2, IN)
    fast = compiled(model, budget="1m", progress=True)
    assert rows_served(regions, fast, model, x) == [ROWS, ROWS]
    assert [(each["--budget"], each["--mode"]) for each in regions.searches] == [
        ("60s", "fp32")
    ] * 2
    assert "tuning 2/2 128×48×56 fp32 bias" in capsys.readouterr().err
    report = lora_mcts.explain(fast)
    assert outcomes(fast) == [("128×56×40 fp32 bias, relu", ""), ("128×48×56 fp32 bias", "")]
    assert all((row.folder / "plan.cu").is_file() and row.speedup == 2 for row in report.rows)
    assert str(report).endswith("2 of 2 matmuls have tuned kernels.")

    new_process()
    other = mlp()
    assert rows_served(regions, compiled(other, budget=0), other, x) == [ROWS, ROWS]
    assert len(regions.searches) == 2


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "reduce",
    [lambda y: y.mean(1) * 2, lambda y: y.relu().sum(), lambda y: y.min(0).values],
    ids=["mean", "total", "min"],
)
def test_a_reduction_is_served_with_its_matmul(regions, reduce, dynamic):
    layer = linear()

    def model(x):
        return reduce(layer(x))

    fast = compiled(model, dynamic)
    assert rows_served(regions, fast, model, torch.randn(ROWS, IN)) == [ROWS]
    ((region, reason),) = outcomes(fast)
    assert region.endswith(("sums", "maxima"))
    assert not reason


def test_training_gives_eager_gradients(regions):
    theirs = nn.Linear(IN, HIDDEN)
    ours = copy.deepcopy(theirs)
    fast = compiled(lambda x: ours(x).tanh())
    x, dy = torch.randn(ROWS, IN, requires_grad=True), torch.randn(ROWS, HIDDEN)
    state = torch.get_rng_state()
    found = torch.autograd.grad(fast(x), [x, *ours.parameters()], dy)
    assert_close(found, torch.autograd.grad(theirs(x).tanh(), [x, *theirs.parameters()], dy))
    assert torch.equal(state, torch.get_rng_state())
    rows = lora_mcts.explain(fast).rows
    assert [(row.backward, row.reason) for row in rows] == [(False, ""), (True, ""), (True, "")]


def test_dynamic_sizes_share_a_graph_and_take_pytorchs_calls_beyond_the_kernels_range(regions):
    layer = linear()

    def model(x):
        return torch.einsum("bsk,nk->bsn", x, layer.weight).relu()

    fast = compiled(model, dynamic=True)
    for length, served in ((ROWS // 2, [ROWS]), (101, [202]), (7, []), (4 * ROWS, [])):
        assert rows_served(regions, fast, model, torch.randn(2, length, IN)) == served
    assert [row.count for row in lora_mcts.explain(fast).rows] == [1]


def test_a_backward_pass_keeps_its_dtype_under_autocast_at_a_size_that_no_kernel_serves(regions):
    weight = torch.randn(IN, OUT, requires_grad=True)
    fast = compiled(lambda x: x @ weight, dynamic=True)
    for rows in (ROWS, 7):
        x = torch.randn(rows, IN)
        y = fast(x)
        with torch.autocast("cpu", torch.bfloat16):
            (gradient,) = torch.autograd.grad(y, weight, y.detach())
        assert_close(gradient, x.t() @ y.detach())


def test_one_regions_result_may_be_anothers_extra_and_a_graph_may_break(regions):
    gate, up = linear(), linear()

    def model(x):
        torch._dynamo.graph_break()
        return gate(x).relu() * up(x)

    fast = compiled(model)
    assert rows_served(regions, fast, model, torch.randn(ROWS, IN)) == [ROWS, ROWS]
    assert [name for name, _ in outcomes(fast)] == [
        "128×56×40 fp32 bias, relu, mul",
        "128×56×40 fp32 bias",
    ]
    assert outcomes(compiled(linear())) == []


@pytest.mark.parametrize("speedup", [1.9, 1.5])
def test_another_epilogue_takes_the_same_schedule_unless_that_gains_much_less(
    regions, monkeypatch, speedup
):
    x = torch.randn(ROWS, IN)
    compiled(linear())(x)
    monkeypatch.setattr(measure, "race", lambda calls, device: [speedup, 1.0])
    model = nn.Sequential(linear(), nn.Tanh())
    fast = compiled(model)
    assert rows_served(regions, fast, model, x) == [ROWS]
    assert outcomes(fast)[-1] == ("128×56×40 fp32 bias, tanh", "")
    first, *more = regions.searches
    assert len(regions.replays) == 1
    assert [each["--warm-start"] for each in more] == [first["--work-dir"] + "/journal.jsonl"] * (
        speedup == 1.5
    )


def test_a_triangular_mask_goes_into_its_region(regions):
    def model(a, b):
        return (a @ b).tril(-3)

    given = torch.randn(ROWS, IN), torch.randn(IN, OUT)
    fast = compiled(model)
    assert_close(fast(*given), model(*given))
    assert outcomes(fast) == [("128×48×40 fp32 sub, le, where", "")]


def test_a_region_that_loses_is_left_and_not_searched_again(regions, monkeypatch, new_process):
    monkeypatch.setattr(measure, "race", lambda calls, device: [1.0, 0.99])
    model, x = linear(), torch.randn(ROWS, IN)
    for _ in range(2):
        new_process()
        fast = compiled(model)
        assert rows_served(regions, fast, model, x) == []
        assert "1.01 of the library's speed" in outcomes(fast)[0][1]
    assert len(regions.searches) == 1


@pytest.mark.filterwarnings("ignore:lora_mcts leaves")
@pytest.mark.parametrize(("verdicts", "searches"), [("wrong ended", 1), ("wrong fault ended", 2)])
def test_a_search_is_repeated_unless_it_failed_by_accuracy_alone(
    regions, monkeypatch, new_process, verdicts, searches
):
    monkeypatch.setenv("STAND_IN_VERDICTS", verdicts)
    for _ in range(2):
        new_process()
        model = linear()
        assert rows_served(regions, compiled(model), model, torch.randn(ROWS, IN)) == []
    assert len(regions.searches) == searches


@pytest.mark.parametrize(("move_sums", "rows"), [(False, []), (True, [ROWS])])
def test_a_plain_sum_is_served_if_asked(regions, move_sums, rows):
    layer = linear()

    def model(x):
        return layer(x).sum(1)

    fast = compiled(model, move_sums=move_sums)
    assert rows_served(regions, fast, model, torch.randn(ROWS, IN)) == rows


@pytest.mark.parametrize(("reduce", "rows"), [(torch.sum, []), (torch.amax, [ROWS])])
def test_an_inaccurate_sum_keeps_the_librarys_matmul(regions, monkeypatch, reduce, rows):
    monkeypatch.setenv("STAND_IN_SPOILS", "tanh")
    layer = linear()

    def model(x):
        return reduce(layer(x).tanh(), 1)

    assert rows_served(regions, compiled(model), model, torch.randn(ROWS, IN)) == rows


@pytest.mark.parametrize("fault", ["STAND_IN_FAILS_ON", "STAND_IN_SPOILS"])
def test_a_matmul_is_served_without_an_epilogue_that_failed(regions, monkeypatch, fault):
    monkeypatch.setenv(fault, "tanh")
    model = nn.Sequential(linear(), nn.Tanh())
    fast = compiled(model)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "lora_mcts")
        assert rows_served(regions, fast, model, torch.randn(ROWS, IN)) == [ROWS]
    assert outcomes(fast) == [("128×56×40 fp32 bias", "")]


def no_nvcc():
    raise UserError("cannot run nvcc")


@pytest.mark.parametrize("cause", ["the worker died", "cannot run nvcc", "cpu is not one"])
def test_a_failure_gives_one_warning_and_inductors_result(regions, monkeypatch, cause):
    monkeypatch.setenv("STAND_IN_FAILS_ON", "program")
    if "nvcc" in cause:
        monkeypatch.setattr(modules, "nvcc_version", no_nvcc)
        toolchain.fingerprint.cache_clear()
    if "cpu" in cause:
        monkeypatch.setattr(toolchain, "gpu_of", lambda device: None)
    model = nn.Sequential(linear(), nn.Linear(HIDDEN, OUT).requires_grad_(False))
    fast = compiled(model)
    with pytest.warns(UserWarning, match="lora_mcts leaves") as caught:
        assert rows_served(regions, fast, model, torch.randn(ROWS, IN)) == []
    (warning,) = (each for each in caught if "lora_mcts" in str(each.message))
    assert cause in str(warning.message)
    assert all(cause in reason for _, reason in outcomes(fast))


def test_what_cannot_gain_is_not_searched(regions):
    def model(x, weight):
        return x[:4] @ weight, x.bfloat16() @ weight.bfloat16(), x.double() @ weight.double()

    fast = compiled(model)
    fast(torch.randn(ROWS, IN), torch.randn(IN, OUT))
    reasons = [reason for _, reason in outcomes(fast)]
    for reason, words in zip(reasons, ("bound by memory", "in 16 bits", "float64"), strict=True):
        assert words in reason
    assert regions.searches == []


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"budget": "soon"}, "neither seconds nor a time"),
        ({"budget": "5s"}, "needs a budget of 15 s"),
        ({"bugdet": "20s"}, "bugdet"),
    ],
)
def test_a_bad_option_is_named(options, complaint):
    with pytest.raises(Exception, match=complaint):
        compiled(linear(), **options)(torch.randn(ROWS, IN))


def test_explain_refuses_what_has_no_code():
    with pytest.raises(UserError, match="compiled module or function"):
        lora_mcts.explain(3)


PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, a, b):
        return {result}
def get_init_inputs():
    return []
def get_inputs():
    return [torch.rand(128, 40), torch.rand(40, 56)]
"""


def test_the_benchmark_checks_times_and_resumes(regions, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        measure, "race", lambda calls, *given, **more: [3.0, 2.0, 1.0][-len(calls) :]
    )
    folder, results = tmp_path / "level", tmp_path / "results.jsonl"
    folder.mkdir()
    wrong = "a @ b if torch.compiler.is_compiling() else a @ b + 1"
    for name, result in (("10_plain", "a @ b"), ("9_wrong", wrong)):
        (folder / f"{name}.py").write_text(PROBLEM.format(result=result))
    flags = ["--device", "cpu", "--results", str(results)]
    assert kernelbench.main([str(folder / "10_plain.py"), *flags]) == 0
    assert kernelbench.main([str(folder), *flags]) == 1
    lines = [json.loads(line) for line in results.read_text().splitlines()]
    passed, failed = lines
    assert (passed["problem"], passed["tuned"], passed["failure"]) == (
        "level/10_plain",
        "1 of 1",
        "",
    )
    assert failed["problem"] == "level/9_wrong"
    assert re.match(r"(\d+) of \1 are off, by up to 1, and \1 of Inductor's", failed["failure"])
    assert "and 0 of eager's" in failed["failure"]
    assert "1 of 2 pass. Over those, the geometric mean is 2.000×" in capsys.readouterr().out
    assert kernelbench.main([str(tmp_path / "nowhere"), *flags]) == 2
