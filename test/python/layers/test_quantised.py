"""QLoRA's layers, with bitsandbytes' own CPU kernels under PEFT's."""

import copy
import pickle

import bitsandbytes
import peft
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from layers_bench import IN, OUT, RANK, SCALE, TOKENS, outputs_and_gradients, with_our_mask
from lora_mcts.layers import quantised

pytest_plugins = ["layers_bench"]

FP32, BF16 = torch.float32, torch.bfloat16


@pytest.fixture(autouse=True)
def gpu_layout(monkeypatch):
    """On some CPUs, inference would repack the weights."""
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: False)


def qlora(dtype=BF16, quant_type="nf4", double=True, dropout=0.0):
    torch.manual_seed(0)
    settings = {"compute_dtype": dtype, "quant_type": quant_type, "compress_statistics": double}
    base = nn.Sequential(bitsandbytes.nn.Linear4bit(IN, OUT, **settings))
    base[0].weight.data = base[0].weight.data.to(dtype)
    base.to("cpu").is_loaded_in_4bit = True
    config = peft.LoraConfig(
        r=RANK, lora_alpha=SCALE * RANK, target_modules=["0"], lora_dropout=dropout
    )
    model = peft.get_peft_model(base, config).train()
    nn.init.normal_(model.base_model.model[0].lora_B.default.weight, std=0.3)
    return model


def accelerated(bench, x, autocast=None, **how):
    model = qlora(**how)
    with torch.autocast("cpu", autocast, enabled=autocast is not None):
        report = bench.accelerate(model, x)
    assert report.swapped, report
    return model


def assert_near(ours, theirs):
    for our, their in zip(ours, theirs, strict=True):
        assert our.dtype == their.dtype
        assert (our.double() - their.double()).norm() <= 0.01 * their.double().norm()


@pytest.mark.parametrize("dropout", [0, 0.25])
@pytest.mark.parametrize(
    ("x_dtype", "autocast", "how"),
    [
        (BF16, BF16, {}),
        (FP32, BF16, {"quant_type": "fp4"}),  # As after prepare_model_for_kbit_training.
        (BF16, None, {"double": False}),
        (FP32, None, {"dtype": FP32}),
    ],
    ids=["autocast", "float32 input", "float32 adapters", "float32"],
)
def test_it_gives_pefts_results(bench, real_cli, x_dtype, autocast, how, dropout):
    x = torch.randn(TOKENS, IN, dtype=x_dtype)
    theirs = qlora(dropout=dropout, **how)
    ours = accelerated(bench, x, autocast, dropout=dropout, **how)
    models = ours, with_our_mask(theirs) if BF16 in (autocast, x_dtype) else theirs
    assert_near(*(outputs_and_gradients(each, x, autocast) for each in models))
    assert bench.runs


def weight_of(shape=(OUT, IN), source=BF16, **how):
    torch.manual_seed(0)
    dense = torch.randn(shape).to(source)
    return bitsandbytes.nn.Params4bit(dense, requires_grad=False, **how).to("cpu")


def by_bitsandbytes(weight):
    return bitsandbytes.functional.dequantize_4bit(weight.data, weight.quant_state).to(BF16)


@pytest.mark.parametrize(
    "how",
    [
        {"quant_type": "nf4", "shape": (36, 1088)},
        {"quant_type": "fp4", "compress_statistics": False},
        {"quant_type": "nf4", "source": FP32},
        {"quant_type": "nf4", "quant_storage": BF16},  # As FSDP needs it.
    ],
    ids=str,
)
def test_one_kernel_gives_bitsandbytes_weight(bench, how):
    bench.tune()
    weight = weight_of(**how)
    quantised.dequantised(weight, BF16)  # The first makes and checks the kernel.
    bench.runs.clear()
    assert torch.equal(quantised.dequantised(weight, BF16), by_bitsandbytes(weight))
    assert bench.runs == ["dequantise"]


def test_other_forms_are_dequantised_by_bitsandbytes(bench):
    bench.tune()
    quantised.dequantised(weight_of(), BF16)
    bench.runs.clear()
    rounded = weight_of()
    rounded.quant_state.offset = rounded.quant_state.offset.to(BF16)
    for weight in (weight_of(blocksize=128), weight_of(shape=(3, 64)), rounded):
        assert torch.equal(quantised.dequantised(weight, BF16), by_bitsandbytes(weight))
    assert not bench.runs


def test_a_step_dequantises_once_in_each_direction(bench, monkeypatch):
    x = torch.randn(TOKENS, IN, dtype=BF16)
    model = accelerated(bench, x, BF16)
    monkeypatch.delattr(bitsandbytes.functional, "dequantize_4bit")
    outputs_and_gradients(model, x, BF16)
    assert bench.runs.count("dequantise") == 2


@pytest.mark.parametrize("tokens", [TOKENS, 8])
def test_backward_keeps_no_dequantised_weight(bench, tokens):
    model = accelerated(bench, torch.randn(TOKENS, IN), dtype=FP32)
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: shapes.append(t.shape), lambda t: t):
        model(torch.randn(tokens, IN, requires_grad=True))
    assert shapes
    assert not {(OUT, IN), (IN, OUT)} & set(shapes)


@pytest.mark.parametrize("reentrant", [False, True])
def test_it_trains_under_checkpointing(bench, reentrant):
    x = torch.randn(TOKENS, IN, requires_grad=True)

    def gradients(model):
        x.grad = None
        checkpoint(model, x, use_reentrant=reentrant).square().sum().backward()
        return [x.grad, *(each.grad for each in model.parameters() if each.requires_grad)]

    assert_near(gradients(accelerated(bench, x, dtype=FP32)), gradients(qlora(FP32)))


def test_it_copies_pickles_and_can_be_disabled(bench):
    x = torch.randn(TOKENS, IN)
    ours, theirs = accelerated(bench, x, dtype=FP32), qlora(FP32)
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert torch.equal(twin(x), ours(x))
    with ours.disable_adapter(), theirs.disable_adapter():
        assert torch.equal(ours(x), theirs(x))


def test_a_base_that_computes_in_another_dtype_is_left(bench):
    report = bench.accelerate(qlora(BF16), torch.randn(TOKENS, IN))
    assert "and computes in torch.bfloat16" in str(report)
    assert not report.swapped
