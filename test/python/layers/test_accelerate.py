"""What accelerate swaps, what it leaves, and what it says."""

import copy
import itertools

import peft
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from transformers.pytorch_utils import Conv1D

import lora_mcts
from layers_bench import (
    IN,
    OUT,
    TOKENS,
    error_ratios,
    outputs_and_gradients,
    peft_model,
    with_our_mask,
)
from lora_mcts import UserError
from lora_mcts.layers.swapped import TunedLinear
from lora_mcts.native import toolchain
from lora_mcts.tuning import measure

pytest_plugins = ["layers_bench"]

X = torch.randn(2, TOKENS // 2, IN, generator=torch.Generator().manual_seed(0))


def swapped_in(model):
    return [name for name, each in model.named_modules() if isinstance(each, TunedLinear)]


def one_layer(**config):
    return peft_model(nn.Sequential(nn.Linear(IN, OUT, bias=False)), **config)


def test_each_distinct_shape_is_tuned_once_under_a_progress_bar(bench, capsys):
    model = peft_model()
    report = lora_mcts.accelerate(model, X, budget="2m")
    assert report.swapped == swapped_in(model)
    assert [search["budget"] for search in bench.searches] == ["30s"] * 4
    assert "tuning 4/4" in capsys.readouterr().err
    _, first, second, total, whole = str(report).splitlines()
    assert " ".join(first.split()).startswith("2 × 0, 2 64→64 r8 fp32 128 2.00× 2.00×")
    assert second.endswith("swapped, from 64 tokens")
    assert total == "3 of 3 LoRA layers are swapped."
    assert whole.startswith("A whole forward and backward pass takes 1.0 ms, and 2.0 ms with PEFT")


def test_timing_a_whole_step_runs_both_kinds_of_layer_and_changes_nothing(bench, monkeypatch):
    def race(calls, device, rounds=0):
        for call in calls:
            bench.runs.clear()
            call()
            layouts.append(bench.layouts_run())
        return [2.0, 1.0]

    base = nn.Sequential(nn.Linear(IN, OUT), nn.BatchNorm1d(OUT))
    model, layouts = peft_model(base, target_modules=["0"], lora_dropout=0.5), []
    x = X.flatten(0, 1)
    model.base_model.model[0].eval()
    monkeypatch.setattr(measure, "race", race)
    modes = [each.training for each in model.modules()]
    before = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert bench.accelerate(model, x).whole_step.trains
    assert layouts[-2:] == [[], ["linear"]]
    assert_close((model.state_dict(), torch.get_rng_state()), before, rtol=0, atol=0)
    assert [each.training for each in model.modules()] == modes
    assert all(each.grad is None for each in model.parameters())
    assert swapped_in(model)


def test_a_step_that_cannot_be_timed_leaves_the_layers_swapped(bench, monkeypatch):
    monkeypatch.setattr(measure, "race", lambda calls, *_: (calls[0](), [2.0, 1.0])[1])
    model = one_layer()
    model.register_forward_hook(lambda module, x, y: y.argmax())
    assert "not timed, as it raised ValueError" in str(bench.accelerate(model, X))
    assert swapped_in(model)


def test_a_later_call_neither_searches_nor_times(bench, monkeypatch):
    model = peft_model()
    first = bench.accelerate(model, X)
    monkeypatch.delattr(measure, "race")
    assert bench.accelerate(model, (X,)) == first
    assert bench.accelerate(peft_model(), {"input": X}, budget=0) == first
    assert len(bench.searches) == 4
    assert "swapped: by an earlier call" in str(bench.accelerate(model, X[:, :1]))


@pytest.mark.parametrize("dropout", [0.0, 0.25])
@pytest.mark.parametrize("kernels_win", [True, False])
@pytest.mark.parametrize(
    ("base", "adapters", "autocast"),
    [
        (torch.float32, torch.float32, None),
        (torch.bfloat16, torch.bfloat16, None),
        (torch.float16, torch.float16, None),
        (torch.bfloat16, torch.float32, None),
        (torch.float16, torch.float32, None),
        (torch.bfloat16, torch.float32, torch.bfloat16),
        (torch.float32, torch.float32, torch.bfloat16),
    ],
    ids=str,
)
def test_errors_are_within_the_bound(
    bench, monkeypatch, base, adapters, autocast, kernels_win, dropout
):
    theirs = peft_model(nn.Sequential(nn.Linear(IN, OUT)), base, lora_dropout=dropout)
    layer, x = theirs.base_model.model[0], X.to(base)
    layer.lora_B.default.weight.data *= 30  # The adapter's term is the greater.
    layer.lora_A.to(adapters)
    layer.lora_B.to(adapters)
    ours = copy.deepcopy(theirs)
    mixed = adapters != base and not autocast  # Such a layer takes no tuned kernel.
    if not kernels_win and not mixed:
        times = itertools.chain([[1, 2]] * 2, itertools.repeat([2, 1]))
        monkeypatch.setattr(measure, "race", lambda *_: next(times))
    with torch.autocast("cpu", autocast, enabled=autocast is not None):
        report = bench.accelerate(ours, x)
    assert report.swapped
    assert ("forward is by PyTorch's calls" in str(report)) != (kernels_win or mixed)
    if (autocast or base).itemsize == 2:
        with_our_mask(theirs)
    assert max(error_ratios(ours, theirs, x, autocast)) <= 1.5
    expected = ["up", "up"] if mixed else ["linear", "transposed"] * kernels_win
    assert bench.layouts_run() == expected


def test_conv1d_takes_the_layouts_the_other_way_round(bench):
    theirs = peft_model(nn.Sequential(Conv1D(OUT, IN)), fan_in_fan_out=True)
    ours = copy.deepcopy(theirs)
    bench.accelerate(ours, X)
    assert max(error_ratios(ours, theirs, X)) <= 1.5
    assert bench.layouts_run() == ["transposed", "linear"]


def test_a_model_for_inference_needs_no_backward_kernel(bench):
    with torch.inference_mode():
        (row,) = bench.accelerate(one_layer().requires_grad_(False), X).rows
    assert (row.swapped, row.verdict.step_speedup) == (True, None)
    assert [search["layout"] for search in bench.searches] == ["linear"]


class Quantised(nn.Linear):
    """As bitsandbytes and others do it."""


def hooked():
    model = one_layer()
    model.base_model.model[0].base_layer.register_forward_hook(lambda *_: None)
    return model


def merged():
    model = one_layer()
    model.merge_adapter()
    return model


def unreached():
    model = one_layer()
    model.base_model.model.forward = lambda x: x
    return model


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.randn(4, IN, OUT))

    def forward(self, x):
        return x @ self.weights[0]


def experts():
    return peft_model(nn.Sequential(Experts()), target_modules=[], target_parameters=["0.weights"])


@pytest.mark.parametrize(
    ("make", "example", "words"),
    [
        (lambda: one_layer(use_dora=True), X, "Dora"),
        (lambda: peft_model(nn.Sequential(Quantised(IN, OUT))), X, "quantised"),
        (lambda: peft_model(nn.Sequential(nn.Embedding(9, IN))), X.abs().long(), "an embedding"),
        (experts, X, "such as the experts of a mixture"),
        (lambda: peft_model(nn.Sequential(nn.Linear(IN, OUT)), lora_bias=True), X, "has a bias"),
        (lambda: one_layer().double(), X.double(), "no kernels for torch.float64"),
        (one_layer, X[:, :8], "too few tokens (16)"),
        (hooked, X, "hooks"),
        (merged, X, "merged"),
        (unreached, X, "does not reach it"),
    ],
)
def test_a_layer_that_cannot_be_served_is_left_with_the_reason(bench, make, example, words):
    model = make()
    report = bench.accelerate(model, example)
    assert words in str(report).partition("left: ")[2]
    assert report.swapped == swapped_in(model) == bench.searches == []


def test_without_a_gpu_every_layer_is_left():
    model = peft_model()
    assert "left: it is on cpu, not on an NVIDIA GPU" in str(lora_mcts.accelerate(model, X))
    assert swapped_in(model) == []


@pytest.mark.parametrize(
    ("name", "stand_in", "words"),
    [
        ("race", lambda *_: [1.0, 1.0], "no faster than PEFT's"),
        ("error_ratio", lambda *_: 1.6, "would have 1.6 times PEFT's error"),
    ],
)
def test_a_layer_that_would_be_worse_is_left(bench, monkeypatch, name, stand_in, words):
    monkeypatch.setattr(measure, name, stand_in)
    model = one_layer()
    assert words in str(bench.accelerate(model, X))
    assert swapped_in(model) == []


def test_a_swap_is_undone_if_a_later_call_finds_it_worse(bench, monkeypatch):
    model = one_layer()
    bench.accelerate(model, X)
    monkeypatch.setattr(measure, "error_ratio", lambda *_: 9.0)
    assert "swapped: by an earlier call" in str(bench.accelerate(model, X[:, :20]))
    assert "left: it would have 9 times" in str(bench.accelerate(model, X, retune=True))
    assert type(model.base_model.model[0]) is peft.tuners.lora.Linear


def test_a_layer_too_large_to_try_is_left(bench, monkeypatch):
    def race(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(measure, "race", race)
    assert "left: the GPU has too little free memory" in str(bench.accelerate(one_layer(), X))


def test_a_cache_that_takes_no_verdict_still_serves(bench):
    bench.tune()
    (toolchain.platform_folder(X.device) / "verdicts").touch()
    with pytest.warns(UserWarning, match="timed again next time: cannot write"):
        assert bench.accelerate(one_layer(), X, budget=0).swapped


def test_float32_adapters_whose_kernel_is_wrong_are_left(bench, monkeypatch):
    monkeypatch.setenv("STAND_IN_ERROR", "0.01")
    model = peft_model(nn.Sequential(nn.Linear(IN, OUT)), torch.bfloat16)
    (row,) = bench.accelerate(model, X.bfloat16()).rows
    assert (row.swapped, row.reason) == (
        False,
        "the adapters' kernel for `project` fails its check",
    )


def test_float32_adapters_whose_kernels_cannot_be_stored_are_left(bench):
    toolchain.platform_folder(X.device).touch()
    model = peft_model(nn.Sequential(nn.Linear(IN, OUT)), torch.bfloat16)
    (row,) = bench.accelerate(model, X.bfloat16()).rows
    assert not row.swapped
    assert "cannot write" in row.reason


def test_one_failed_search_does_not_stop_the_others(bench, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAILS_FOR", str(OUT))
    good, bad = bench.accelerate(peft_model(), X).rows
    assert (good.swapped, bad.swapped) == (True, False)
    assert "the worker died" in bad.reason


def test_a_short_budget_goes_to_the_most_work_and_the_next_call_does_the_rest(bench):
    model = peft_model()
    most, least = bench.accelerate(model, X, budget=40).rows
    assert (len(most.layers), most.swapped, least.swapped) == (2, True, False)
    assert "the budget ran out" in least.reason
    assert len(bench.accelerate(model, X, budget=40).swapped) == 3
    assert [search["budget"] for search in bench.searches] == ["20s"] * 4


def test_it_leaves_no_other_trace(bench):
    base = nn.Sequential(nn.Linear(IN, OUT), nn.BatchNorm1d(TOKENS // 2, affine=False))
    model = peft_model(base, lora_dropout=0.5).train()
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert bench.accelerate(model, X).swapped
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.get_rng_state().equal(random_state)
    assert all(each.training and not each._forward_pre_hooks for each in model.modules())
    assert all(each.grad is None for each in model.parameters())


def test_training_may_go_on_under_the_same_autocast(bench):
    model = one_layer(use_dora=True)
    with torch.autocast("cpu", torch.bfloat16):
        bench.accelerate(model, X)
        gradients = outputs_and_gradients(model, X, torch.bfloat16)
    assert all(each.any() for each in gradients)


@pytest.mark.parametrize(
    ("make", "example", "words"),
    [
        (lambda: nn.Linear(IN, OUT), X, "no LoRA layer"),
        (peft.LoraConfig, X, "must be a torch.nn.Module, not a LoraConfig"),
        (one_layer, "some text", "must be a tensor, a tuple or a dict, not a str"),
        (one_layer, X[..., 1:], "failed on example_inputs: .*shapes cannot be multiplied"),
    ],
)
def test_errors_name_the_cause(make, example, words):
    with pytest.raises(UserError, match=words):
        lora_mcts.accelerate(make(), example)


def test_an_old_peft_is_named(monkeypatch):
    monkeypatch.setattr(peft, "__version__", "0.15.2")
    with pytest.raises(UserError, match="needs PEFT 0.18 or newer, not 0.15.2"):
        lora_mcts.accelerate(one_layer(), X)
