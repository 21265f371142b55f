"""The backend with real searches of 15 s, and their kernels on inputs that no search drew."""

import math

import pytest
import torch
from torch.nn import functional

import lora_mcts
from layers_bench import provide_host
from lora_mcts.tuning import measure

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

ROWS, IN, OUT = 256, 4096, 4100


def layer(x, weight, bias):
    return functional.linear(x, weight, bias).relu()


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, pytestconfig):
    with pytest.MonkeyPatch.context() as patch:
        builds = pytestconfig.cache.mkdir("layer-builds")
        provide_host(builds, tmp_path_factory.mktemp("cache"), patch)
        patch.setattr(measure, "race", lambda calls, device: [2.0, 1.0])

        def tune(function, *example):
            options = {"budget": "15s", "move_sums": True}
            compiled = torch.compile(function, backend="lora_mcts", options=options)
            compiled(*example)
            assert {row.reason for row in lora_mcts.explain(compiled).rows} == {""}
            return compiled

        yield tune


@pytest.fixture(scope="module")
def fast(tuned):
    return tuned(layer, *operands())


def operands():
    torch.manual_seed(0)
    shapes = ((ROWS, IN), (OUT, IN), (OUT,))
    x, weight, bias = (torch.randn(shape, device="cuda") for shape in shapes)
    return x, weight / IN**0.5, bias * 0


def with_channels(tensor, factor):
    tensor[:, ::2] *= factor
    return tensor


KINDS = {
    "normal": lambda x, weight: (x, weight),
    "positive": lambda x, weight: (x.abs(), weight.abs()),
    "sparse": lambda x, weight: (x.relu(), weight),
    "triangular": lambda x, weight: (x.tril(2000), weight.triu()),
    "tiny": lambda x, weight: (x * 1e-30, weight),
    "huge": lambda x, weight: (x * 1e36, weight * 1e-10),
    "opposite": lambda x, weight: (with_channels(x, 1e8), with_channels(weight, 1e-8)),
    "huge_against_zeros": lambda x, weight: (with_channels(x, 0), with_channels(weight, 1e14)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_error_is_near_eagers_and_the_bits_repeat(fast, kind):
    x, weight, bias = operands()
    given = (*KINDS[kind](x, weight), bias)
    found = fast(*given)
    exact = layer(*(each.double() for each in given))
    assert measure.error_ratio(found, layer(*given), exact) <= measure.MAX_ERROR_RATIO
    assert torch.equal(found, fast(*given))


def test_nan_reaches_its_row_alone(fast):
    x, weight, bias = operands()
    x[3, 5] = math.nan
    assert torch.equal(fast(x, weight, bias).isnan(), layer(x, weight, bias).isnan())


def test_a_batch_keeps_its_items_apart(tuned):
    def batch(a, b):
        return a @ b

    a, b = torch.randn(24, 200, 1028, device="cuda"), torch.randn(24, 1028, 300, device="cuda")
    fast = tuned(batch, a, b)
    a[1, 0, 0] = math.inf
    a[2] *= 1e-30
    found = fast(a, b)
    assert torch.equal(found.isfinite(), batch(a, b).isfinite())
    for item in (0, 2, 23):
        exact = batch(a[item].double(), b[item].double())
        assert measure.error_ratio(found[item], batch(a, b)[item], exact) <= measure.MAX_ERROR_RATIO


@pytest.mark.parametrize("reduce", [lambda y: y.sum(1), lambda y: y.amax(0)], ids=["sum", "amax"])
def test_a_reduction_has_an_error_near_eagers(tuned, reduce):
    def reduced(x, weight, bias):
        return reduce(functional.linear(x, weight, bias))

    x, weight, bias = operands()
    fast = tuned(reduced, x, weight, bias)
    for kind in (*KINDS.values(), lambda x, weight: (x * 1e-30, weight.abs() * 1e38)):
        given = (*kind(x, weight), bias)
        exact = reduced(*(each.double() for each in given))
        assert measure.error_ratio(fast(*given), reduced(*given), exact) <= measure.MAX_ERROR_RATIO
    x[3, 5] = math.nan
    assert torch.equal(fast(x, weight, bias).isnan(), reduced(x, weight, bias).isnan())


def test_a_16_bit_region_has_no_more_error_than_eager(tuned):
    def gated(x, weight, bias):
        return functional.silu(functional.linear(x, weight, bias))

    x, weight, bias = (each.bfloat16() for each in operands())
    given = x, weight[:4096], bias[:4096] + 1
    exact = gated(*(each.double() for each in given))
    assert measure.error_ratio(tuned(gated, *given)(*given), gated(*given), exact) <= 1
