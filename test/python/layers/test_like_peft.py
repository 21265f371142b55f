"""Whatever trains under PEFT trains the same: on inputs that change, and on extreme values.

On a GPU the kernels are real ones, which are made from stored traces and so need no search.
"""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import lora_mcts
from layers_bench import (
    error_ratios,
    outputs_and_gradients,
    peft_model,
    provide_host,
    second_wins,
    watch_kernels,
    with_our_mask,
)
from layers_old_cache import OldCache, head
from lora_mcts.layers import swapped
from lora_mcts.native import toolchain
from lora_mcts.ops import kernels
from lora_mcts.ops.shape import DTYPE_NAMES, FEW_TOKENS
from lora_mcts.tools.inputs import problem
from lora_mcts.tuning import measure

pytest_plugins = ["layers_bench"]

FP32, BF16, FP16 = torch.float32, torch.bfloat16, torch.float16
RANK = 16
SIZES = {"cpu": (64, 128), "cuda": (1024, 1024)}  # The width and the tokens.

# The base's dtype, the adapters', and autocast's.
PRECISIONS = {
    "fp32": (FP32, FP32, None),
    "bf16": (BF16, BF16, None),
    "fp16": (FP16, FP16, None),
    "bf16+fp32": (BF16, FP32, None),
    "fp16+fp32": (FP16, FP32, None),
    "bf16+fp32 autocast": (BF16, FP32, BF16),
    "fp16+fp32 autocast": (FP16, FP32, FP16),
    "fp32 autocast": (FP32, FP32, BF16),
}
COPYING = [name for name, (base, *rest) in PRECISIONS.items() if rest != [base, None]]


class Place:
    """Makes square layers, ours and PEFT's, on one device and with or without kernels."""

    def __init__(self, device, with_kernels, runs):
        self.device, self.with_kernels, self.runs = device, with_kernels, runs
        self.width, self.tokens = SIZES[device]

    def pair(self, precision, prepare=lambda layer: None, **config):
        self.dtype, adapters, self.autocast = PRECISIONS[precision]
        base = nn.Sequential(nn.Linear(self.width, self.width, bias=False))
        config = {"r": RANK, "lora_alpha": 2 * RANK} | config
        theirs = peft_model(base, self.dtype, **config).base_model.model[0].to(self.device).train()
        theirs.lora_A.to(adapters)
        theirs.lora_B.to(adapters)
        with torch.no_grad():
            prepare(theirs)
        ours = copy.deepcopy(theirs)
        if self.with_kernels:
            with self.casting():
                report = lora_mcts.accelerate(ours, self.draw(), budget=0, progress=False)
            assert report.swapped, report
        else:
            swapped.swap(ours, FEW_TOKENS + 1)
        self.runs.clear()
        in_place = getattr(theirs.lora_dropout.default, "inplace", False)
        kernels_mask = (self.autocast or self.dtype).itemsize == 2 and not in_place
        return ours, with_our_mask(theirs) if kernels_mask else theirs

    def casting(self):
        return torch.autocast(self.device, self.autocast, enabled=self.autocast is not None)

    def draw(self):
        return torch.randn(self.tokens, self.width, device=self.device).to(self.dtype)

    def assert_within_the_bound(self, layers, x, **how):
        ratios = error_ratios(*layers, x, self.autocast, **how)
        assert all(ratio <= 1.5 for ratio in ratios), ratios
        assert bool(self.runs) == self.with_kernels


def store_traces(name):
    device, (width, tokens) = torch.device(name), SIZES[name]
    arch = "90a" if toolchain.gpu_of(device).arch == "90a" else "86"
    for precision in ("tf32", *DTYPE_NAMES.values()):
        for layout in ("linear", "transposed"):
            shape = f"{precision}-{layout}-{width}to{width}-r{RANK}-s2.0"
            OldCache(device).add(shape, tokens, head(arch, precision, layout))


@pytest.fixture(scope="module")
def gpu_cache(tmp_path_factory, pytestconfig):
    cache = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        provide_host(pytestconfig.cache.mkdir("layer-builds"), cache, patch)
        store_traces("cuda")
    return cache


@pytest.fixture(params=["cpu-kernels", "cpu-pytorch", "cuda-kernels", "cuda-pytorch"])
def place(request, monkeypatch, tmp_path):
    device, by = request.param.split("-")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if request.param == "cpu-kernels":
        runs = request.getfixturevalue("bench").runs
        store_traces("cpu")
    else:
        cache = request.getfixturevalue("gpu_cache") if by == "kernels" else tmp_path
        monkeypatch.setenv("LORA_MCTS_CACHE", str(cache))
        monkeypatch.setattr(measure, "race", second_wins)
        watch_kernels(monkeypatch, runs := [])
    kernels.forget()
    torch.manual_seed(0)
    yield Place(device, by == "kernels", runs)
    kernels.forget()


def trained(layer):
    return [each for each in layer.parameters() if each.requires_grad]


def assert_near(ours, theirs):
    for our, their in zip(ours, theirs, strict=True):
        assert (our.double() - their.double()).norm() <= 0.02 * their.double().norm()


def freeze_down(layer):
    layer.lora_A.requires_grad_(False)


# Where PEFT's layer keeps no x: it keeps a cast one, or a dropped one, or needs none.
KEEPING_NO_X = [(precision, {}) for precision in COPYING] + [
    ("fp32", {"lora_dropout": 0.25}),
    ("fp32", {"prepare": freeze_down}),
    ("bf16+fp32", {"lora_dropout": 0.25}),
    ("bf16+fp32", {"prepare": freeze_down}),
]


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize(("precision", "how"), KEEPING_NO_X)
def test_x_may_be_changed_in_place_after_the_layer(place, precision, how, reentrant):
    def gradients(layer):
        def block(x):
            h = x * 1
            h += layer(h)
            return h.tanh()

        leaf = x.clone().requires_grad_()
        torch.manual_seed(1)
        with place.casting():
            y = (
                block(leaf)
                if reentrant is None
                else checkpoint(block, leaf, use_reentrant=reentrant)
            )
        y.float().square().sum().backward()
        return [each.grad for each in (leaf, *trained(layer))]

    layers, x = place.pair(precision, **how), place.draw()
    assert_near(*map(gradients, layers))
    assert bool(place.runs) == place.with_kernels


@pytest.mark.parametrize(("precision", "how"), KEEPING_NO_X)
def test_x_may_come_from_inference_mode(place, precision, how):
    def gradients(layer):
        torch.manual_seed(1)
        with place.casting():
            y = layer(x)
        return torch.autograd.grad(y.float().square().sum(), trained(layer))

    layers = place.pair(precision, **how)
    with torch.inference_mode():
        x = place.draw()
    assert_near(*map(gradients, layers))
    assert bool(place.runs) == place.with_kernels


@pytest.mark.parametrize("precision", PRECISIONS)
def test_dropout_in_place_spares_the_base_product_and_changes_x_as_pefts_does(place, precision):
    def in_place(layer):
        layer.lora_dropout.default.inplace = True

    def results(layer):
        leaf = x.clone().requires_grad_()
        torch.manual_seed(1)
        with place.casting():
            y = layer(given := leaf * 1)
        return y, given, *torch.autograd.grad(y.float().square().sum(), [leaf, *trained(layer)])

    layers, x = place.pair(precision, in_place, lora_dropout=0.25), place.draw()
    assert_near(*map(results, layers))


def without_casts(layer):
    layer.cast_input_dtype_enabled = False


@pytest.mark.parametrize("dropout", [0, 0.25])
@pytest.mark.parametrize("precision", ["fp32", "bf16+fp32 autocast", "fp32 autocast"])
def test_a_layer_whose_input_cast_is_off_is_served_and_keeps_no_more(place, precision, dropout):
    def kept_bytes(layer):
        kept = {}

        def keep(tensor):
            return kept.setdefault(tensor.untyped_storage().data_ptr(), tensor)

        with place.casting(), torch.autograd.graph.saved_tensors_hooks(keep, lambda each: each):
            layer(x)
        kept.pop(x.data_ptr(), None)
        return sum(each.nbytes for each in kept.values())

    layers = place.pair(precision, without_casts, lora_dropout=dropout)
    x = place.draw().requires_grad_()
    assert_near(*(outputs_and_gradients(each, x, place.autocast) for each in layers))
    assert bool(place.runs) == place.with_kernels
    layers[1].lora_dropout = layers[0].lora_dropout  # PyTorch's own.
    assert kept_bytes(layers[0]) <= kept_bytes(layers[1])


def test_without_casts_or_autocast_mixed_dtypes_fail_as_in_peft(place):
    for layer in place.pair("bf16+fp32"):
        without_casts(layer)
        with pytest.raises(RuntimeError, match="dtype"):
            layer(place.draw())


def gains(down=1.0, up=1.0, base=1.0):
    def prepare(layer):
        layer.lora_A.default.weight *= down
        layer.lora_B.default.weight *= up
        layer.base_layer.weight *= base

    return prepare


ADAPTERS = {
    "large": gains(1.1, 37),
    "alone": gains(base=0),
    "T beyond fp16": gains(1e6, 1e-6),
    "T below fp16": gains(1e-9, 1e9),
    "beyond any scale": gains(1e30, 1e-30),
}


@pytest.mark.parametrize("alpha", [5, 32])
@pytest.mark.parametrize("adapters", ADAPTERS)
@pytest.mark.parametrize("precision", ["bf16+fp32", "fp16+fp32"])
def test_float32_adapters_of_any_size(place, precision, adapters, alpha):
    ours, theirs = place.pair(precision, ADAPTERS[adapters], lora_alpha=alpha)
    x = place.draw()
    place.assert_within_the_bound((ours, theirs), x)
    with torch.no_grad():
        exact = copy.deepcopy(theirs).double()(x.double())
        assert measure.error_ratio(ours(x), theirs(x), exact) <= 1.5


@pytest.mark.parametrize("precision", ["bf16+fp32", "fp16+fp32"])
def test_float32_adapters_that_cancel_the_base(place, precision):
    def prepare(layer):
        layer.base_layer.weight.copy_(layer.get_delta_weight("default") * -0.99)

    place.assert_within_the_bound(place.pair(precision, prepare), place.draw())


@pytest.mark.parametrize("precision", PRECISIONS)
def test_an_adapter_that_outweighs_the_base(place, precision):
    place.assert_within_the_bound(place.pair(precision, ADAPTERS["large"]), place.draw())


def test_dropout_may_raise_x_beyond_fp16(place):
    layers, x = place.pair("fp16+fp32", lora_dropout=0.25), place.draw()
    x[:8, 5] = 60000
    assert_near(*(outputs_and_gradients(layer, x) for layer in layers))


@pytest.mark.parametrize("precision", ["fp16", "fp16+fp32 autocast"])
def test_the_scale_takes_nothing_beyond_fp16(place, precision):
    def prepare(layer):
        layer.lora_A.default.weight.fill_(4096 / place.width)
        layer.lora_B.default.weight *= 0.01

    layers = place.pair(precision, prepare)
    x = place.draw() + 10  # x Aᵀ is about 40,000, and the scale is 2.
    with place.casting():
        assert_near(*([layer(x)] for layer in layers))
    assert bool(place.runs) == place.with_kernels


@pytest.mark.parametrize("alpha", [2, 17])
@pytest.mark.parametrize("precision", ["fp16", "fp16+fp32 autocast"])
@pytest.mark.parametrize("down_trains", [True, False])
@pytest.mark.parametrize("up_gain", [1, 1000])
def test_the_scale_takes_nothing_below_fp16(place, precision, alpha, down_trains, up_gain):
    layers = place.pair(precision, lora_alpha=alpha)
    for layer in layers:
        layer.lora_B.default.weight.data *= up_gain
        layer.lora_A.requires_grad_(down_trains)
    ratios = error_ratios(*layers, place.draw() * 1e-5, place.autocast)
    assert all(ratio <= 1.5 for ratio in ratios), ratios


@pytest.mark.parametrize("mode", ["fp32", "tf32"])
@pytest.mark.parametrize("size", [1e-36, 1e-30, 1e-21, 1e30])
@pytest.mark.parametrize("rows", [slice(None), slice(3, None, 7)], ids=["all", "some"])
def test_fp32_rows_of_any_size(place, rows, size, mode):
    with problem.math_mode(mode):
        layers = place.pair("fp32")
        for scaled in range(2):
            x_and_dy = [place.draw(), place.draw()]
            x_and_dy[scaled][rows] *= size
            place.assert_within_the_bound(layers, x_and_dy[0], dy=x_and_dy[1], rows=rows)


@pytest.mark.parametrize("mode", ["fp32", "tf32"])
@pytest.mark.parametrize(("in_x", "in_weight"), [(1e12, 0), (0, 1e12), (1e8, 1e-8), (1, 1e-30)])
@pytest.mark.parametrize("channels", [slice(50, 51), slice(0, None, 2)], ids=["one", "half"])
def test_fp32_lines_that_one_scale_cannot_cover(place, channels, in_x, in_weight, mode):
    def prepare(layer):
        layer.base_layer.weight[:, channels] *= in_weight
        layer.lora_A.default.weight[:, channels] *= min(in_weight, 1)

    with problem.math_mode(mode):
        layers, x = place.pair("fp32", prepare), place.draw()
        x[:, channels] *= in_x
        place.assert_within_the_bound(layers, x)
