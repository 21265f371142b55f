"""The package's traces for a layer's parts, through the real mcts_cli and nvcc."""

import pytest
import torch

from layers_old_cache import HEADS
from lora_mcts.native import toolchain
from lora_mcts.ops import adapter_kernels, parts
from lora_mcts.ops.parts import Adapters
from lora_mcts.ops.shape import Shape
from lora_mcts.tuning import migration

pytest_plugins = ["layers_bench"]

BF16, FP16 = torch.bfloat16, torch.float16


def build(part, arch, folder, monkeypatch):
    monkeypatch.setattr(toolchain, "gpu_of", lambda device: toolchain.Gpu("GPU", arch))
    return adapter_kernels.build(part, torch.device("cpu"), folder).read_bytes()


@pytest.mark.usefixtures("real_cli")
@pytest.mark.parametrize(
    ("part", "arch", "step"),
    [
        (Adapters(BF16, 16, True, False).forward()[0], "90a", "skinny"),
        (Adapters(FP16, 128, True, False).forward()[0], "86", "skinny"),
        (Adapters(FP16, 24, True, False).backward()[0], "86", "skinny"),
        (Adapters(BF16, 32, False, False).backward()[1], "86", "skinny"),
        (Adapters(BF16, 8, False, False).forward()[0], "86", "skinny"),
        (Adapters(FP16, 16, False, False).backward()[3], "90a", "skinny"),
        (Adapters(FP16, 16, True, True).forward()[0], "75", "skinny"),
        (Adapters(BF16, 16, False, True).forward()[1], "90a", "up"),
        (Adapters(FP16, 64, True, True).backward()[0], "75", "skinny"),
        (Adapters(FP16, 16, True, True).backward()[4], "86", "up"),
        (parts.dropout(FP16), "86", "mask"),
        (parts.dequantise(BF16, True), "90a", "dequantise"),
        (parts.dequantise(FP16, False), "86", "dequantise"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_each_trace_compiles(part, arch, step, tmp_path, monkeypatch):
    assert f"{step}_kernel".encode() in build(part, arch, tmp_path, monkeypatch)


@pytest.mark.usefixtures("real_cli")
@pytest.mark.parametrize("arch", ["86", "90a"])
def test_a_searchs_trace_serves_the_gradient_after_dropout(arch, tmp_path, monkeypatch):
    shape = Shape(torch.device("cpu"), BF16, False, 64, 64, 16, False, True)
    trace = migration.trace_for(shape, HEADS / f"sm_{arch}-bf16-transposed.txt")
    part = parts.Part("main", BF16, trace, transposed=True, masked=True)
    assert b"main_kernel" in build(part, arch, tmp_path, monkeypatch)
    assert "philox" in (tmp_path / "plan.cu").read_text()


@pytest.mark.parametrize(
    ("tokens", "features", "rank", "by_kernel"),
    [
        (4096, 14336, 16, True),
        (64, 4096, 8, True),
        (1022, 14336, 16, False),
        (4096, 4096, 24, False),
    ],
)
def test_the_library_keeps_few_long_rows_and_high_ranks(tokens, features, rank, by_kernel):
    whole_rows = parts.suits_whole_rows(tokens, features)
    plain, masked = (Adapters(BF16, rank, each, False) for each in (False, True))
    assert bool(plain.forward(whole_rows)[0]) == bool(masked.backward(whole_rows)[3]) == by_kernel
    assert masked.forward(whole_rows)[0].masked
