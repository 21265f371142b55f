"""The mask that kernels make, and the layers' gradients under it."""

import contextlib
import copy
import math

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from layers_bench import (
    IN,
    OUT,
    TOKENS,
    error_ratios,
    outputs_and_gradients,
    peft_model,
    with_our_mask,
)
from lora_mcts.ops import dropout
from lora_mcts.ops.linear import may_fuse

pytest_plugins = ["layers_bench"]

BF16 = torch.bfloat16
CPU = torch.device("cpu")


def kept(rate, tokens=512, features=512):
    mask = dropout.draw(dropout.threshold_of(rate), CPU)
    return dropout.by_pytorch(torch.ones(tokens, features), mask) != 0


@pytest.mark.parametrize(
    ("counter_and_key", "words"),
    [
        ((0, 0, 0), (0x257A3673, 0xCD26BE2A)),
        ((0xFFFFFFFF,) * 3, (0xAB302C4D, 0x3DC9D239)),
        ((0x243F6A88, 0x85A308D3, 0x13198A2E), (0xBEDBBE6B, 0xE4C770B3)),
    ],
)
def test_the_generator_gives_random123s_known_answers(counter_and_key, words):
    assert tuple(map(int, dropout.philox(*map(torch.tensor, counter_and_key)))) == words


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.5])
def test_it_drops_at_the_rate_in_every_row_and_column_and_independently(rate):
    torch.manual_seed(0)
    dropped, other = ((~kept(rate)).double() for _ in range(2))
    score = (dropped - rate) / math.sqrt(rate * (1 - rate))
    assert score.mean().abs() < 4 / 512
    assert max(score.mean(dim).abs().max() for dim in (0, 1)) < 5 / math.sqrt(512)
    # Elements 8 apart share a counter.
    neighbours = [dropped.roll(by, (0, 1)) for by in ((0, 1), (1, 0), (0, 8), (8, 0), (8, 8))]
    for second in (*neighbours, other):
        assert torch.corrcoef(torch.stack([dropped, second]).flatten(1))[0, 1].abs() < 4 / 512


def test_a_rate_that_16_bits_cannot_hold_is_left_to_pytorch():
    assert [dropout.threshold_of(rate) for rate in (0, 1e-4, 0.25, 1)] == [None, None, 16384, None]


@pytest.fixture(params=[torch.float32, BF16], ids=["autocast", "bf16"])
def models(request, bench):
    theirs = peft_model(nn.Sequential(nn.Linear(IN, OUT)), BF16, lora_dropout=0.25).train()
    for name, parameter in theirs.named_parameters():
        parameter.data = parameter.data.to(request.param if "lora_" in name else BF16)
    ours = copy.deepcopy(theirs)
    with torch.autocast("cpu", BF16):
        assert bench.accelerate(ours, draw()).swapped
    return ours, with_our_mask(theirs)


def draw():
    return torch.randn(2, TOKENS // 2, IN, dtype=BF16)


def assert_near(ours, theirs):
    for our, their in zip(ours, theirs, strict=True):
        assert (our.double() - their.double()).norm() <= 0.02 * their.double().norm()


def test_the_node_is_in_cpp_and_follows_the_seed(models):
    x, outputs = draw(), []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        with torch.autocast("cpu", BF16):
            outputs.append(models[0](x))
    assert "LayerNode" in outputs[0].grad_fn.name()
    assert torch.equal(outputs[0], outputs[2])
    assert not torch.equal(outputs[0], outputs[1])


def test_backward_keeps_neither_a_mask_nor_a_copy(models):
    def pack(tensor):
        if tensor.shape[-1:] == (IN,) and tensor.numel() == x.numel():
            like_x.append(tensor.dtype)
        return tensor

    x, like_x = draw().requires_grad_() * 1, []
    with torch.autocast("cpu", BF16):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            models[0](x)
        assert like_x == [BF16]
        assert not torch._C._is_cow_tensor(x)
        y = models[0](x)
    assert torch._C._is_cow_tensor(x)
    y.sum().backward()


def test_x_may_be_changed_after_the_layer(models):
    def changing(model):
        def forward(_, x):
            h = x * 1
            y = model(h)
            h.zero_()
            return y

        return type("Changing", (nn.ModuleList,), {"forward": forward})([model])

    x = draw()
    assert_near(*(outputs_and_gradients(changing(each), x, BF16) for each in models))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_makes_the_same_mask_again(models, reentrant):
    def gradients(call):
        torch.manual_seed(0)
        leaf = x.clone().requires_grad_()
        models[0].zero_grad()
        with torch.autocast("cpu", BF16):
            y = call(leaf)
        y.float().square().sum().backward()
        return [leaf.grad, *(each.grad for each in models[0].parameters() if each.requires_grad)]

    x = draw()
    again = gradients(lambda leaf: checkpoint(models[0], leaf, use_reentrant=reentrant))
    torch.testing.assert_close(again, gradients(models[0]), rtol=0, atol=0)


def test_it_compiles_as_one_graph(bench, models):
    compiled = torch.compile(models[0], fullgraph=True, backend="aot_eager")
    assert max(error_ratios(compiled, models[1], draw(), BF16)) <= 1.5
    assert bench.layouts_run() == ["linear", "transposed"]


@pytest.mark.parametrize("training", [False, True])
def test_second_derivatives(models, training):
    def second(model):
        leaves = [x, *(each for each in model.parameters() if each.requires_grad)]
        torch.manual_seed(0)
        with torch.autocast("cpu", BF16):
            y = model.train(training)(x)
        first = torch.autograd.grad(y.float().square().sum(), leaves, create_graph=True)
        return *first, *torch.autograd.grad(sum(g.float().square().sum() for g in first), leaves)

    x = draw().requires_grad_()
    assert_near(*map(second, models))


def test_a_batch_of_gradients(models):
    def batched(model):
        leaves = [x, *(each for each in model.parameters() if each.requires_grad)]
        torch.manual_seed(0)
        with torch.autocast("cpu", BF16):
            return torch.autograd.grad(model(x), leaves, dy, is_grads_batched=True)

    x, dy = draw().requires_grad_(), torch.randn(3, 2, TOKENS // 2, OUT, dtype=BF16)
    assert_near(*map(batched, models))


@pytest.mark.parametrize("frozen", ["lora_A", "lora_B"])
@pytest.mark.parametrize("for_x", [False, True])
def test_only_some_take_gradients(models, frozen, for_x):
    def gradients(model):
        getattr(model.base_model.model[0], frozen).requires_grad_(False)
        leaves = [each for each in (x, *model.parameters()) if each.requires_grad]
        torch.manual_seed(0)
        with torch.autocast("cpu", BF16):
            return torch.autograd.grad(model(x).float().square().sum(), leaves)

    x = draw().requires_grad_(for_x)
    assert_near(*map(gradients, models))


def test_a_gradient_of_zeros_that_has_no_memory(models):
    x = draw().requires_grad_()
    with torch.autocast("cpu", BF16):
        models[0](x).sgn().sum().backward()
    assert not x.grad.any()


@pytest.mark.parametrize("watched", ["forward", "backward"])
def test_a_checkpoint_may_be_recomputed_by_the_other_node(bench, watched):
    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            return function(*args, **kwargs or {})

    def gradients(watched):
        torch.manual_seed(0)
        with Watching() if watched == "forward" else contextlib.nullcontext():
            y = checkpoint(model, x, use_reentrant=False)
        with Watching() if watched == "backward" else contextlib.nullcontext():
            return torch.autograd.grad(y.float().square().sum(), leaves)

    model = peft_model(nn.Sequential(nn.Linear(IN, OUT)), lora_dropout=0.25).half().train()
    x = draw().half().requires_grad_()
    leaves = [x, *(each for each in model.parameters() if each.requires_grad)]
    assert bench.accelerate(model, x).swapped
    assert_near(gradients(watched), gradients(None))


def test_under_compiled_autograd_a_checkpoints_first_pass_draws_the_mask_of_its_second():
    x = torch.ones(TOKENS, IN)
    with torch._dynamo.config.patch(compiled_autograd=True):
        assert not may_fuse(x, 1, None)
        with torch.no_grad():
            assert may_fuse(x, 1, None)
            assert not may_fuse(x, 1, nn.Dropout(0.5))


def test_compiled_autograd_after_an_eager_forward(models):
    def gradient(model):
        x = given.clone().requires_grad_()
        with torch._dynamo.config.patch(compiled_autograd=True):
            with torch.autocast("cpu", BF16):
                loss = model(x).float().square().sum()
            torch.compile(lambda: loss.backward(), backend="eager")()
        return [x.grad]

    given = draw()
    assert_near(*(gradient(model.eval()) for model in models))
