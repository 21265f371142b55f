"""A matmul with its epilogue, apart from any graph: as a problem file, and as PyTorch's calls."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload

from lora_mcts.native import cache
from lora_mcts.ops.shape import precision_name
from lora_mcts.regions import pointwise
from lora_mcts.tuning import measure

Sizes = tuple[int, int, int, int]  # m, n, k, and the items of a batch or else 1.


class Extra(NamedTuple):
    """A matrix, a vector or a scalar, by the dimensions of the product that it spans."""

    has_rows: bool
    has_cols: bool

    def shape(self, m: int, n: int) -> tuple[int, int]:
        return m if self.has_rows else 1, n if self.has_cols else 1

    @property
    def layout(self) -> str:
        return "[m, n]" if all(self) else f"[m:{self.has_rows:d}, n:{self.has_cols:d}]"


# The names of operands. The extras are e0, e1..., and the operations' results v0, v1...
PRODUCT = "product"  # With its bias.
COORDINATES = ("float(row)", "float(col)")


class Family(NamedTuple):
    """A distribution of A and B. The extras are always normal."""

    name: str
    distribution: str
    scaled: bool  # Whether B is divided by the root of k.


FAMILIES = (
    Family("scaled", "normal", True),
    # Tensor cores truncate, which shows most where all terms have one sign.
    Family("positive", "uniform", True),
    # Large sums, whose error neither a bias nor the epilogue's own rounding hides.
    Family("unit", "normal", False),
)


class Operation(NamedTuple):
    target: OpOverload
    operands: tuple[str | float, ...]  # Names and constants.
    formula: str


class Reduction(NamedTuple):
    adds: bool  # Or else it takes the greatest.
    dim: int  # The one that it folds.

    def __call__(self, matrix: Tensor) -> Tensor:
        return (torch.sum if self.adds else torch.amax)(matrix, self.dim, keepdim=True)


@dataclasses.dataclass(frozen=True)
class Region:
    """Y = reduction(epilogue(A B + bias)). Its inputs are A, B, and then the extras."""

    device: torch.device
    dtype: torch.dtype
    tf32: bool
    sizes: Sizes
    varying: int  # The one of them that a kernel is not tied to.
    by_columns: tuple[bool, bool]  # How A and B lie.
    batched: bool = False  # Every input then has its own items.
    extras: tuple[Extra, ...] = ()
    has_bias: bool = False  # If so, it is the first extra.
    epilogue: tuple[Operation, ...] = ()
    reduction: Reduction | None = None

    @property
    def result(self) -> Extra:
        folded = self.reduction.dim if self.reduction else None
        return Extra(has_rows=folded != 0, has_cols=folded != 1)

    @property
    def precision(self) -> str:
        return precision_name(self.dtype, self.tf32)

    @functools.cached_property
    def masked(self) -> bool:
        return any(name in each.operands for each in self.epilogue for name in COORDINATES)

    @property
    def is_affine(self) -> bool:
        """Whether the epilogue only scales and shifts the product."""
        varying: set[str | float] = {PRODUCT}
        for i, (target, operands, _) in enumerate(self.epilogue):
            if not pointwise.is_affine(target, [each in varying for each in operands]):
                return False
            if varying.intersection(operands):
                varying.add(f"v{i}")
        return True

    @property
    def gemm_name(self) -> str:
        """Regions that share it take the same traces, and are likely to share the best."""
        layouts = "".join("T" if each else "N" for each in self.by_columns)
        kind = "fused" if self.has_bias or self.epilogue else "plain"
        kind = "reduced" if self.reduction else "masked" if self.masked else kind
        return f"region-{self.precision}-{layouts}-{'x'.join(self._size_texts().values())}-{kind}"

    @functools.cached_property
    def name(self) -> str:
        """Regions that share it share their kernels."""
        return f"{self.gemm_name}-{cache.digest(self._root())}"

    def __str__(self) -> str:
        names = ["bias"] * self.has_bias
        names += [each.target.overloadpacket.__name__ for each in self.epilogue]
        if self.reduction:
            adds, dim = self.reduction
            names.append(f"{'row' if dim else 'column'} {'sums' if adds else 'maxima'}")
        epilogue = ", ".join(dict.fromkeys(names))
        m, n, k, items = self.sizes
        return f"{f'{items} of ' * self.batched}{m}×{n}×{k} {self.precision} {epilogue}".rstrip()

    def sizes_at(self, varying: int) -> Sizes:
        m, n, k, items = (
            varying if i == self.varying else size for i, size in enumerate(self.sizes)
        )
        return m, n, k, items

    def problem(self) -> str:
        """Its file: see docs/problems.md."""
        sizes = ", ".join(map(" = ".join, self._size_texts().items()))
        d = self.sizes[self.varying]
        extras = "".join(f", e{i} normal" for i in range(len(self.extras)))
        lines = [f"sizes {sizes}", f"d from {d} to {d} quoted {d}", "gemm main"]
        for name, drawn, scaled in FAMILIES:
            lines.append(f"inputs {name}: A {drawn}, B {drawn}{' / sqrt(k)' * scaled}{extras}")
        lines.append(f"accept error {measure.MAX_ERROR_RATIO} free main")
        return "\n  ".join([f"{self._root()}problem {{", *lines]) + "\n}\n"

    def draw(self, sizes: Sizes, family: Family) -> list[Tensor]:
        """Inputs as the problem file describes them."""
        m, n, k, items = sizes
        lead = (items,) * self.batched
        options: dict[str, Any] = {"device": self.device, "dtype": self.dtype}
        draw = torch.rand if family.distribution == "uniform" else torch.randn
        a, b = (
            draw(lead + shape[::-1], **options).mT if by_columns else draw(lead + shape, **options)
            for shape, by_columns in zip(((m, k), (k, n)), self.by_columns, strict=True)
        )
        extras = (torch.randn(lead + extra.shape(m, n), **options) for extra in self.extras)
        return [a, b.div_(k**0.5) if family.scaled else b, *extras]

    def product(self, inputs: Sequence[Tensor]) -> Tensor:
        a, b, *extras = self._as_matrices(inputs)
        if not self.has_bias:
            return a @ b
        # The library adds a vector within its GEMM.
        return torch.addmm(extras[0] if self.extras[0].has_rows else extras[0][0], a, b)

    def by_pytorch(self, inputs: Sequence[Tensor]) -> Tensor:
        result = self.product(inputs)
        if self.epilogue:
            result = self._after_epilogue(result, inputs)
        return self.reduction(result) if self.reduction else result

    def _after_epilogue(self, result: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        """As Inductor computes it: 16-bit values are not rounded on the way."""
        dtype = result.dtype
        wide = torch.promote_types(dtype, torch.float32)
        values = {f"e{i}": each.to(wide) for i, each in enumerate(self._as_matrices(inputs)[2:])}
        values[PRODUCT] = result.to(wide)
        if self.masked:
            rows, cols = (
                torch.arange(size, dtype=wide, device=result.device) for size in result.shape
            )
            values.update(zip(COORDINATES, (rows[:, None], cols), strict=True))
        for i, (target, operands, _) in enumerate(self.epilogue):
            given: list[Tensor | float] = []
            for operand, formal in zip(operands, target._schema.arguments, strict=False):
                if isinstance(operand, str):
                    given.append(values[operand])
                elif isinstance(formal.type, torch.TensorType):
                    given.append(result.new_full((), operand, dtype=wide))
                else:
                    given.append(operand)
            result = values[f"v{i}"] = target(*given)
        return result.to(dtype).contiguous()

    def _as_matrices(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        a, b, *extras = inputs
        shapes = ((*a.shape[:-2], *extra.shape(a.shape[-2], b.shape[-1])) for extra in self.extras)
        return [a, b, *map(torch.reshape, extras, shapes)]

    def _size_texts(self) -> dict[str, str]:
        names = ("m", "n", "k", "items")[: 3 + self.batched]
        return {
            name: "d" if i == self.varying else str(self.sizes[i]) for i, name in enumerate(names)
        }

    def _root(self) -> str:
        kind = {torch.bfloat16: " bf16", torch.float16: " f16"}.get(self.dtype, "")
        buffers = [
            "input A[m:1, k:m]" if self.by_columns[0] else "input A[m, k]",
            "input B[k:1, n:k]" if self.by_columns[1] else "input B[k, n]",
            *(f"input e{i}{extra.layout}" for i, extra in enumerate(self.extras)),
            f"output Y{self.result.layout}",
        ]
        steps = ["step main {", "  matmul Y = A, B order main", "}"]
        if self.has_bias or self.epilogue or self.reduction:
            buffers.append("scratch AB[m, n]")
            steps[1] = "  matmul AB = A, B order main"
            steps += ["step epilogue {", *self._map(), "}"]
        head = [f"program region v1 ({', '.join(self._size_texts())})"]
        head += [*["batch items"] * self.batched, "order main(m, k, n)"]
        return "\n".join([*head, *(buffer + kind for buffer in buffers), *steps, ""])

    def _map(self) -> list[str]:
        values = {PRODUCT: "AB + e0" if self.has_bias else "AB"}
        for i, (_, operands, formula) in enumerate(self.epilogue):
            texts = (each if isinstance(each, str) else pointwise.spell(each) for each in operands)
            values[f"v{i}"] = formula.format(*texts)
        _, last = values.popitem()
        lets = (f"    let {name} = {value}" for name, value in values.items())
        kind = "map"
        if self.reduction:
            kind = "reduce add" if self.reduction.adds else "reduce max.nan"
        return [f"  {kind} Y = {{", *lets, f"    {last}", "  }"]
