"""Calls that have broken other LoRA kernels, made on $LORA_MCTS_FILE (./optimized_lora.cu)."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad

from blas_settings import SETTINGS, changed
from lora_mcts.extension import load_extension

FILE = Path(os.environ.get("LORA_MCTS_FILE", "optimized_lora.cu")).resolve()
NAMES = "WXAB"
ALIGNED, RAGGED = 3584, 3601

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def ext():
    if "LORA_MCTS_FILE" not in os.environ and not FILE.exists():
        pytest.skip(f"there is no {FILE}: run run.sh, or set LORA_MCTS_FILE")
    return load_extension(FILE)


@pytest.fixture(autouse=True)
def _fp32_unless_changed():
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = False
    yield
    torch.backends.cuda.matmul.allow_tf32 = False


@pytest.fixture(params=["fp32", "tf32"])
def mode(request, _fp32_unless_changed):
    torch.backends.cuda.matmul.allow_tf32 = request.param == "tf32"


each_mode = pytest.mark.usefixtures("mode")
each_input = pytest.mark.parametrize("index", range(4), ids=NAMES)
# A plan with masks takes its exact path on the first, and its approximate path on the second.
each_family = pytest.mark.parametrize("family", ["unit", "scaled"])


def draw(m, k=None, n=None, rank=16, device="cuda", family="unit"):
    k, n = (m, m) if k is None else (k, n)
    inputs = [torch.randn(shape, device=device) for shape in [(m, k), (k, n), (m, rank), (k, rank)]]
    if family == "scaled":
        for tensor, variance_divisor in zip(inputs, (k, 1, 16, k), strict=True):
            tensor /= variance_divisor**0.5
    return inputs


def reference(W, X, A, B):
    return W @ X + A @ (B.transpose(0, 1).contiguous() @ X)


def assert_right(ext, inputs, result=None):
    result = ext.forward(*inputs) if result is None else result
    torch.testing.assert_close(
        result,
        reference(*inputs),
        rtol=1e-4,
        atol=1e-4,
        msg=lambda message: f"{message}\n{ext.plan(*inputs)}",
    )


@each_mode
@each_family
@pytest.mark.parametrize("d", [1, 17, 3424, 3585, 4607, 8192])
def test_any_size(ext, d, family):
    assert_right(ext, draw(d, family=family))


@pytest.mark.parametrize("large", ["W", "X", "Y"])
def test_a_matrix_of_over_2_to_the_31_elements(ext, large):
    if torch.cuda.mem_get_info()[1] < 70e9:
        pytest.skip("needs a GPU of 70 GB")
    long, short = 2**18 + 5, 2**13
    m, k, n = {"W": (long, short, 260), "X": (2100, short, long), "Y": (long, 260, short)}[large]
    inputs = draw(m, k, n)
    result, expected, plan = ext.forward(*inputs), reference(*inputs), ext.plan(*inputs)
    assert "failed the self-check" not in plan
    assert "did not launch" not in plan
    assert all(
        torch.allclose(a, b, rtol=1e-4, atol=1e-4)
        for a, b in zip(result.chunk(16), expected.chunk(16), strict=True)
    ), plan
    print(plan)
    del inputs, result, expected
    torch.cuda.empty_cache()


@each_mode
@each_family
@pytest.mark.parametrize("rank", [1, 8, 33, 64])
def test_another_rank(ext, rank, family):
    assert_right(ext, draw(ALIGNED, rank=rank, family=family))


@each_mode
@each_family
@pytest.mark.parametrize("shape", [(1000, 2052, 516), (2049, 515, 1023), (4096, 4096, 1)], ids=str)
def test_rectangular_shapes(ext, shape, family):
    assert_right(ext, draw(*shape, family=family))


@pytest.mark.parametrize("shape", [(0, 8, 8, 4), (8, 0, 8, 4), (8, 8, 0, 4), (8, 8, 8, 0)], ids=str)
def test_sizes_of_zero(ext, shape):
    assert_right(ext, draw(*shape))


@each_mode
def test_strided_inputs(ext):
    W, X, A, B = draw(ALIGNED)
    assert_right(ext, [W, X, A, B])
    assert_right(ext, [W.t(), X, A, B])
    assert_right(ext, [W, torch.cat([X, X], dim=1)[:, 4 : ALIGNED + 4], A, B])
    assert_right(ext, [W, X, A[:1].expand_as(A), B.t().contiguous().t()])


@each_mode
@each_input
def test_a_view_that_starts_one_float_into_its_buffer(ext, index):
    inputs = draw(ALIGNED)
    assert_right(ext, inputs)
    buffer = inputs[index].new_empty(inputs[index].numel() + 1)
    inputs[index] = buffer[1:].view_as(inputs[index]).copy_(inputs[index])
    assert_right(ext, inputs)


@each_mode
@each_family
def test_on_a_side_stream(ext, family):
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs = draw(ALIGNED, family=family)
        assert_right(ext, inputs)
        # Work on any other stream would overtake the delay, and see the old values.
        torch.cuda._sleep(50_000_000)
        inputs[0].neg_()
        assert_right(ext, inputs)
    torch.cuda.synchronize()


@each_mode
@pytest.mark.parametrize(("d", "known"), [(ALIGNED, True), (RAGGED, True), (2176, False)])
def test_a_captured_graph_replays_on_new_values(ext, d, known):
    inputs = draw(d)
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        reference(*inputs)  # cuBLAS cannot set itself up during a capture.
        if known:
            ext.forward(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        result = ext.forward(*inputs)
    # The path is chosen at each replay, and no replay's masks reach the next.
    for family in ("scaled", "unit", "scaled"):
        for tensor, values in zip(inputs, draw(d, family=family), strict=True):
            tensor.copy_(values)
        graph.replay()
        assert_right(ext, inputs, result)
    assert "captured" not in ext.plan(*inputs)


@each_mode
def test_from_two_threads(ext):
    def work(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            for d in (2560, RAGGED, 2560, RAGGED):
                assert_right(ext, draw(d))
                assert_right(ext, draw(d, family="scaled"))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))


@pytest.mark.parametrize("d", [ALIGNED, RAGGED])
def test_follows_allow_tf32(ext, d):
    inputs = draw(d)
    for allowed in (False, True, False, True):
        torch.backends.cuda.matmul.allow_tf32 = allowed
        assert_right(ext, inputs)


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs PyTorch 2.9")
def test_follows_fp32_precision(ext):
    inputs = draw(ALIGNED)
    for precision in ("tf32", "ieee", "tf32"):
        torch.backends.cuda.matmul.fp32_precision = precision
        assert_right(ext, inputs)


@each_mode
@pytest.mark.parametrize("d", [RAGGED, 3840])  # cuBLAS cuts k at these, which takes a workspace.
@pytest.mark.parametrize("name", SETTINGS)
def test_follows_a_setting_of_cublas(ext, name, d):
    inputs = draw(d)
    assert_right(ext, inputs)
    before = ext.plan(*inputs)
    with contextlib.ExitStack() as stack:
        for setting in SETTINGS[name]():
            stack.enter_context(setting)
            assert_right(ext, inputs)
            assert_right(ext, draw(d, family="scaled"))
            assert "no plan could be tried" not in ext.plan(*inputs)
    assert_right(ext, inputs)
    assert ext.plan(*inputs) == before


def has_chosen(ext, inputs):
    """No choice can be made during a capture, so `plan` then tells whether there is one."""
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        inputs[0].neg()  # PyTorch warns of an empty graph.
        return "captured" not in ext.plan(*inputs)


@pytest.mark.parametrize("name", SETTINGS)
def test_chooses_anew_under_a_setting_even_if_it_changes_no_bits(ext, name):
    inputs = draw(200 + list(SETTINGS).index(name))
    if ext.plan(*inputs).endswith("this file is the baseline"):
        pytest.skip("the baseline chooses nothing")
    with contextlib.ExitStack() as stack:
        for setting in SETTINGS[name]():
            stack.enter_context(setting)
            assert not has_chosen(ext, inputs)
            assert_right(ext, inputs)
            assert has_chosen(ext, inputs)
    assert has_chosen(ext, inputs)


@each_mode
@pytest.mark.parametrize("tuning", [True, False])
def test_takes_the_references_calls_under_tunableop(ext, tuning, tmp_path):
    tunable = pytest.importorskip("torch.cuda.tunable")
    tunable.set_filename(str(tmp_path / "results.csv"))
    inputs = draw(RAGGED)
    before = ext.plan(*inputs)
    with (
        changed(tunable, "get_max_tuning_iterations", "set_max_tuning_iterations", 1),
        changed(tunable, "tuning_is_enabled", "tuning_enable", tuning),
        changed(tunable, "is_enabled", "enable", True),
    ):
        assert torch.equal(ext.forward(*inputs), reference(*inputs))
        assert ext.plan(*inputs).endswith(("TunableOp is enabled", "this file is the baseline"))
    assert ext.plan(*inputs) == before


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1"),
        ("NVIDIA_TF32_OVERRIDE", "0"),
        ("TORCH_BLAS_PREFER_CUBLASLT", "1"),
    ],
)
def test_follows_an_override_set_at_start(ext, variable, value):
    script = f"""
import torch
import {Path(__file__).stem} as calls
ext = calls.load_extension(calls.FILE)
inputs = calls.draw(calls.ALIGNED)
calls.assert_right(ext, inputs)
for allowed in (True, False):
    torch.backends.cuda.matmul.allow_tf32 = allowed
    calls.assert_right(ext, inputs)
"""
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = {**os.environ, variable: value, "PYTHONPATH": path}
    child = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert child.returncode == 0, child.stderr


@each_mode
@pytest.mark.parametrize("d", [ALIGNED, RAGGED])
@each_family
def test_twenty_calls_give_the_same_bits_and_leave_the_inputs(ext, d, family):
    inputs = draw(d, family=family)
    copies = [tensor.clone() for tensor in inputs]
    first = ext.forward(*inputs)
    for _ in range(19):
        again = ext.forward(*inputs)
        assert again.data_ptr() != first.data_ptr()
        assert torch.equal(again.view(torch.int32), first.view(torch.int32))
    assert all(map(torch.equal, inputs, copies))


@each_input
@each_family
def test_sees_an_input_that_was_changed_in_place(ext, index, family):
    inputs = draw(ALIGNED, family=family)
    ext.forward(*inputs)
    inputs[index].data.normal_()
    assert_right(ext, inputs)


@each_mode
@each_input
@pytest.mark.parametrize("d", [ALIGNED, RAGGED])
@pytest.mark.parametrize("value", [float("inf"), float("nan")])
@each_family
def test_non_finite_just_where_the_reference_is(ext, index, d, value, family):
    inputs = draw(d, family=family)
    # At the edges, where a kernel's padding could spread them.
    inputs[index][5, 0] = inputs[index][-1, -1] = value
    result, expected = ext.forward(*inputs), reference(*inputs)
    finite = expected.isfinite()
    assert torch.equal(result.isfinite(), finite)
    assert torch.allclose(result[finite], expected[finite], rtol=1e-4, atol=1e-4)


@each_input
def test_gradients_are_the_references(ext, index):
    inputs = draw(ALIGNED)
    ext.forward(*inputs)
    leaf = inputs[index].requires_grad_()
    weights = torch.randn_like(inputs[0])
    torch.testing.assert_close(
        torch.autograd.grad(ext.forward(*inputs), leaf, weights),
        torch.autograd.grad(reference(*inputs), leaf, weights),
        rtol=1e-4,
        atol=1e-4,
    )
    with torch.no_grad():
        assert "gradient" not in ext.plan(*inputs)
        assert_right(ext, inputs)


def test_tangents_are_the_references(ext):
    W, X, A, B = draw(512)
    with forward_ad.dual_level():
        inputs = [W, X, forward_ad.make_dual(A, torch.randn_like(A)), B]
        torch.testing.assert_close(
            forward_ad.unpack_dual(ext.forward(*inputs)).tangent,
            forward_ad.unpack_dual(reference(*inputs)).tangent,
        )


def test_in_inference_mode(ext):
    with torch.inference_mode():
        assert_right(ext, draw(1280))


def test_autocast_changes_nothing(ext):
    W, X, A, B = draw(1536)
    for inputs in ([W, X, A, B], [W.t(), X, A, B]):
        with torch.autocast("cuda"):
            result = ext.forward(*inputs)
        assert_right(ext, inputs, result)


def test_the_first_call_draws_none_of_the_callers_random_numbers(ext):
    inputs = draw(1664)
    before = torch.get_rng_state(), torch.cuda.get_rng_state()
    ext.forward(*inputs)
    assert all(map(torch.equal, before, (torch.get_rng_state(), torch.cuda.get_rng_state())))


def test_with_memory_for_the_reference_but_not_for_a_self_check(ext):
    inputs = draw(6144)
    reference(*inputs)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 4 * inputs[0].nbytes
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        result = ext.forward(*inputs)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_right(ext, inputs, result)
    assert "out of memory" not in ext.plan(*inputs)


@each_input
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (torch.Tensor.cpu, " must be on a CUDA device"),
        (torch.Tensor.double, " must be float32"),
        (torch.Tensor.half, " must be float32"),
        (torch.Tensor.flatten, " must be a matrix"),
        (torch.Tensor.to_sparse, " must be a dense tensor"),
        (lambda tensor: tensor[1:], r"( has shape|\.size\(0\))"),
    ],
    ids=["cpu", "double", "half", "vector", "sparse", "short"],
)
def test_an_error_names_the_argument_and_the_next_call_works(ext, index, spoil, words):
    inputs = draw(64)
    spoiled = [spoil(tensor) if i == index else tensor for i, tensor in enumerate(inputs)]
    for function in (ext.forward, ext.plan):
        with pytest.raises(RuntimeError, match=NAMES[index] + words):
            function(*spoiled)
    assert_right(ext, inputs)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_runs_on_the_inputs_device_and_refuses_a_mixture(ext):
    inputs = draw(ALIGNED, device="cuda:1")
    assert_right(ext, inputs)
    assert torch.cuda.current_device() == 0
    with pytest.raises(RuntimeError, match="B is on cuda:0, but W is on cuda:1"):
        ext.forward(*inputs[:3], inputs[3].to("cuda:0"))
    assert_right(ext, inputs)


@each_mode
def test_plan_says_who_computes_the_main_product(ext):
    W, X, A, B = draw(ALIGNED)
    answer = ext.plan(W, X, A, B)
    assert answer.split()[0] in ("generated", "library")
    assert ext.plan(W, X, A, B) == answer
    assert ext.plan(W.t(), X, A, B).startswith("library")
