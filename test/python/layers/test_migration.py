"""The kernels of a `layers-v1` cache are made again from their traces."""

import re

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from layers_bench import IN, OUT, RANK, TOKENS, formula, operands, peft_model
from layers_old_cache import HEADS, OldCache, head
from lora_mcts import lora_linear
from lora_mcts.native import toolchain
from lora_mcts.ops import kernels
from lora_mcts.ops.shape import Shape
from lora_mcts.tuning import migration, search

pytest_plugins = ["layers_bench"]

FORWARD = f"fp32-linear-{IN}to{OUT}-r{RANK}-s2.0"
BACKWARD = f"fp32-transposed-{OUT}to{IN}-r{RANK}-s2.0"
SOURCE = head("90a", "fp32", "linear")
CPU = torch.device("cpu")


@pytest.fixture
def old(bench):
    return OldCache(CPU)


def moves(text):
    return re.findall(r"\w+\(\w[^()]*\)", " ".join(text.replace("//", " ").split()))


def test_accelerate_needs_no_budget_and_leaves_the_old_cache_as_it_is(bench, old):
    for name in (FORWARD, BACKWARD):
        old.add(name, TOKENS, SOURCE)
    before = old.contents()
    model, x = peft_model(nn.Sequential(nn.Linear(IN, OUT, bias=False))), torch.randn(TOKENS, IN)
    for _ in range(2):
        assert bench.accelerate(model, x, budget=0).swapped
    model(x.requires_grad_()).sum().backward()
    assert bench.layouts_run() == ["linear", "transposed"]
    assert [moves(call["apply"]) for call in bench.replays] == [moves(SOURCE)] * 2
    assert (bench.searches, old.contents()) == ([], before)


def test_lora_linear_makes_every_number_of_tokens_again_at_its_first_call(bench, old):
    for tokens in (TOKENS, 4 * TOKENS):
        old.add(f"{FORWARD}-bias", tokens, SOURCE)
    for other in (FORWARD, FORWARD.replace("s2.0", "s3.0-bias")):
        old.add(other, TOKENS, SOURCE)
    arguments = operands(bias=True)
    assert_close(lora_linear(*arguments), formula(*arguments))
    bench.runs.clear()
    lora_linear(*arguments)
    assert bench.layouts_run() == ["linear"]
    assert [(call["tokens"], call["bias"]) for call in bench.replays] == [(128, True), (512, True)]


def test_a_remade_kernel_is_tried_afresh(bench, old, monkeypatch):
    old.add(FORWARD, TOKENS, SOURCE)
    monkeypatch.setenv("STAND_IN_ERROR", "0.01")
    (tuned,) = bench.tune(backward=False, budget=0)
    assert (tuned.speedup, tuned.least_tokens) == (2, None)
    assert "times PEFT's error" in tuned.rejection


def test_a_newer_kernel_is_not_replaced(bench, old):
    first = bench.tune(backward=False)
    old.add(FORWARD, TOKENS, SOURCE)
    assert (bench.tune(backward=False), bench.replays) == (first, [])


def test_a_search_starts_from_an_old_journal(bench, old):
    entry = old.add(BACKWARD, TOKENS, SOURCE)
    (entry / "plan.so").touch()
    (entry / "search").mkdir()
    (journal := entry / "search" / "journal.jsonl").touch()
    bench.tune(backward=False)
    assert [call["warm_start"] for call in bench.searches] == [str(journal)]


def test_float32_adapters_get_their_kernels_beside_an_old_cache(bench, old):
    arguments = operands(torch.bfloat16)
    arguments[2:4] = [adapter.float() for adapter in arguments[2:4]]
    with torch.no_grad():
        without = lora_linear(*arguments)
        assert bench.runs == []
        old.add(FORWARD.replace("fp32", "bf16"), TOKENS, SOURCE)
        kernels.forget()
        lora_linear(*arguments)
        bench.runs.clear()
        assert_close(lora_linear(*arguments), without)
    assert bench.layouts_run() == ["up"]


@pytest.mark.parametrize(
    ("source", "words"),
    [("", "holds no trace"), ("//   trace: unknown(main)\n", "there is no pass `unknown`")],
)
def test_what_cannot_be_made_again_is_searched(bench, old, source, words):
    old.add(FORWARD, TOKENS, source)
    with pytest.warns(UserWarning, match=f"cannot make the kernel .* again: .*{words}"):
        (tuned,) = bench.tune(backward=False)
    assert (tuned.rejection, len(bench.searches)) == ("", 1)


def test_a_cache_that_cannot_be_written_gives_pytorchs_calls(bench, old):
    old.add(FORWARD, TOKENS, SOURCE)
    toolchain.platform_folder(CPU).touch()
    arguments = operands()
    with pytest.warns(UserWarning, match="cannot make the kernel .* again: cannot write"):
        assert_close(lora_linear(*arguments), formula(*arguments))
    assert bench.runs == []


@pytest.mark.usefixtures("real_cli")
@pytest.mark.parametrize("path", sorted(HEADS.iterdir()), ids=lambda path: path.stem)
def test_a_stored_trace_gives_a_plan_whose_split_product_is_guarded(path, tmp_path, monkeypatch):
    arch, precision, *layout = path.stem.removeprefix("sm_").split("-")
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    sizes = (1024, 1024, 16)
    shape = Shape(CPU, dtype, precision == "tf32", *sizes, False, layout == ["transposed"])
    monkeypatch.setattr(toolchain, "gpu_of", lambda device: toolchain.Gpu("GPU", arch))
    flags, trace = search.layer_flags(shape, 1024), migration.trace_for(shape, path)
    source = search.replay(flags, trace, CPU, tmp_path / "plan.cu")
    assert search.trace_in(source) == trace
    assert ("main_check_kernel(" in source.read_text()) == (precision != "bf16")
