"""Layers that PEFT has prepared for hotswapping, whose scaling is a tensor."""

import copy

import pytest
import torch
from peft.utils.hotswap import hotswap_adapter, prepare_model_for_compiled_hotswap
from torch.testing import assert_close

from layers_bench import IN, RANK, TOKENS, error_ratios, peft_model

pytest_plugins = ["layers_bench"]


def prepared(dtype=torch.float32):
    torch.manual_seed(0)
    model = peft_model(dtype=dtype, lora_alpha=0.7 * RANK).to(dtype)
    prepare_model_for_compiled_hotswap(model, target_rank=2 * RANK)
    return model


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_it_is_served_within_the_bound(bench, dtype):
    theirs, x = prepared(dtype), torch.randn(TOKENS, IN, dtype=dtype)
    ours = copy.deepcopy(theirs)
    assert len(bench.accelerate(ours, x).swapped) == 3
    assert max(error_ratios(ours, theirs, x)) <= 1.5
    assert bench.runs


def test_another_adapter_takes_the_same_kernels(bench, tmp_path):
    ours, theirs, x = prepared(), prepared(), torch.randn(TOKENS, IN)
    bench.accelerate(ours, x)
    before = ours(x)
    peft_model(r=RANK // 2, lora_alpha=11).save_pretrained(tmp_path)
    for model in (ours, theirs):
        hotswap_adapter(model, tmp_path, "default", torch_device="cpu")
    bench.runs.clear()
    assert_close(ours(x), theirs(x))
    assert len(bench.runs) == 3
    assert not torch.allclose(ours(x), before)


def test_fp16_is_left(bench):
    report = bench.accelerate(prepared(torch.float16), torch.randn(TOKENS, IN).half())
    assert "left: its scaling is a tensor" in str(report)
