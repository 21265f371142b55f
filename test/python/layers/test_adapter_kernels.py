"""The package's traces for float32 adapters, through the real mcts_cli and nvcc."""

import pytest
import torch

from lora_mcts.native import toolchain
from lora_mcts.ops import adapter_kernels

pytest_plugins = ["layers_bench"]


@pytest.mark.usefixtures("real_cli")
@pytest.mark.parametrize("arch", ["86", "90a"])
@pytest.mark.parametrize(
    ("product", "dtype"),
    [("down", torch.bfloat16), ("up", torch.bfloat16), ("up", torch.float16)],
    ids=str,
)
def test_each_trace_compiles(product, dtype, arch, tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "gpu_of", lambda device: toolchain.Gpu("GPU", arch))
    library = adapter_kernels.build(product, torch.device("cpu"), dtype, tmp_path)
    assert f"{product}_kernel".encode() in library.read_bytes()
