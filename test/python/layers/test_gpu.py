"""Real searches and real kernels: four searches of 15 s, and the host's build."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import lora_mcts
from layers_bench import (
    error_ratios,
    outputs_and_gradients,
    peft_model,
    provide_host,
    second_wins,
    take_layouts,
    watch_kernels,
    with_our_mask,
)
from lora_mcts.ops import kernels
from lora_mcts.tuning import measure

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

IN, OUT, TOKENS = 1024, 1536, 1024
BOTH = ["linear", "transposed"]


class Tuned:
    def __init__(self, dtype, runs):
        self.dtype, self.runs = dtype, runs
        self.theirs = self.model().to(dtype)
        self.ours = copy.deepcopy(self.theirs)
        self.report = lora_mcts.accelerate(self.ours, self.draw(), budget=30)

    def model(self, **config):
        base = nn.Sequential(nn.Linear(IN, OUT))
        return peft_model(base, self.dtype, r=16, lora_alpha=8, **config).cuda()

    def draw(self, tokens=TOKENS):
        return torch.randn(1, tokens, IN, device="cuda", dtype=self.dtype)

    def layouts_run(self):
        return take_layouts(self.runs)


@pytest.fixture(scope="module", params=[torch.bfloat16, torch.float32], ids=str)
def tuned(request, tmp_path_factory, pytestconfig):
    with pytest.MonkeyPatch.context() as patch:
        builds = pytestconfig.cache.mkdir("layer-builds")
        provide_host(builds, tmp_path_factory.mktemp("cache"), patch)
        # So short a search may lose, and these tests are about its kernels all the same.
        patch.setattr(measure, "race", second_wins)
        runs = []
        watch_kernels(patch, runs)
        yield Tuned(request.param, runs)
    kernels.forget()


@pytest.fixture(autouse=True)
def _no_earlier_runs(tuned):
    tuned.runs.clear()


def test_both_kernels_pass_their_checks(tuned):
    (row,) = tuned.report.rows
    assert (row.swapped, row.reason) == (True, "")


@pytest.mark.parametrize("tokens", [TOKENS, TOKENS + 77])
def test_errors_are_within_the_bound(tuned, tokens):
    assert max(error_ratios(tuned.ours, tuned.theirs, tuned.draw(tokens))) <= 1.5
    assert tuned.layouts_run() == BOTH


@pytest.mark.parametrize("dropout", [0, 0.25])
@pytest.mark.parametrize("autocast", [False, True])
def test_float32_adapters(tuned, autocast, dropout):
    autocast = tuned.dtype if autocast and tuned.dtype != torch.float32 else None
    theirs = tuned.model(lora_dropout=dropout if tuned.dtype.itemsize == 2 else 0).train()
    ours = copy.deepcopy(theirs)
    with torch.autocast("cuda", autocast, enabled=autocast is not None):
        assert lora_mcts.accelerate(ours, tuned.draw(), budget=0).swapped
    tuned.runs.clear()
    assert max(error_ratios(ours, with_our_mask(theirs), tuned.draw(), autocast)) <= 1.5
    mixed = tuned.dtype != torch.float32 and not autocast
    assert tuned.layouts_run() == (["up", "up"] if mixed else BOTH)


@pytest.mark.parametrize("tokens", [TOKENS, TOKENS + 77])
def test_dropout_is_within_the_bound_given_the_mask(tuned, tokens):
    theirs = tuned.model(lora_dropout=0.25).to(tuned.dtype).train()
    ours = copy.deepcopy(theirs)
    lora_mcts.accelerate(ours, tuned.draw(), budget=0)
    tuned.runs.clear()
    if tuned.dtype == torch.float32:  # PyTorch's mask, which differs in float64.
        x = tuned.draw(tokens)
        found = [outputs_and_gradients(model, x) for model in (ours, theirs)]
        assert (
            max((our - their).norm() / their.norm() for our, their in zip(*found, strict=True))
            < 1e-5
        )
    else:
        assert max(error_ratios(ours, with_our_mask(theirs), tuned.draw(tokens))) <= 1.5
    assert tuned.layouts_run() == BOTH


def test_a_cuda_graph_draws_a_new_mask_each_time(tuned):
    model, x = tuned.model(lora_dropout=0.25).to(tuned.dtype).train(), tuned.draw()
    lora_mcts.accelerate(model, x, budget=0)
    graph, outputs = torch.cuda.CUDAGraph(), []
    with torch.no_grad():
        model(x)
        with torch.cuda.graph(graph):
            y = model(x)
    for seed in (1, None, 1):
        if seed:
            torch.manual_seed(seed)
        graph.replay()
        outputs.append(y.clone())
    assert torch.equal(outputs[0], outputs[2])
    assert not torch.equal(outputs[0], outputs[1])


def test_a_cuda_graph_replays_forward_and_backward_on_new_values(tuned):
    x = tuned.draw().requires_grad_()
    model = copy.deepcopy(tuned.ours)
    leaves = [x, *(each for each in model.parameters() if each.requires_grad)]

    def step():
        y = model(x)
        return y.detach(), *torch.autograd.grad(y, leaves, y.detach())

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    with torch.cuda.graph(graph, stream=side):
        captured = step()
    assert tuned.layouts_run() == BOTH * 2
    x.data.copy_(tuned.draw())
    graph.replay()
    for replayed, eager in zip(captured, step(), strict=True):
        assert (replayed - eager).norm() < 0.002 * eager.norm()


def test_it_compiles_as_one_graph(tuned):
    compiled, x = torch.compile(tuned.ours, fullgraph=True), tuned.draw()
    assert max(error_ratios(compiled, tuned.theirs, x)) <= 1.5
    assert tuned.layouts_run() == BOTH


def test_few_tokens_give_pefts_result(tuned):
    x = tuned.draw(16)
    assert_close(tuned.ours(x), tuned.theirs(x))
    assert tuned.runs == []


@pytest.mark.parametrize("twice", [False, True])
@pytest.mark.parametrize("quant_type", ["nf4", "fp4"])
def test_a_4_bit_weight_is_dequantised_as_by_bitsandbytes(tuned, quant_type, twice):
    bitsandbytes = pytest.importorskip("bitsandbytes")
    from lora_mcts.layers import quantised

    how = {"quant_type": quant_type, "compress_statistics": twice, "requires_grad": False}
    weight = bitsandbytes.nn.Params4bit(torch.randn(OUT, IN).to(tuned.dtype), **how).cuda()
    theirs = bitsandbytes.functional.dequantize_4bit(weight.data, weight.quant_state)
    assert torch.equal(quantised.dequantised(weight, tuned.dtype), theirs)
    assert ("dequantise" in tuned.runs) == (tuned.dtype != torch.float32)
