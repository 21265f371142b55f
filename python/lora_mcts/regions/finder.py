"""Finds the regions of a graph that AOTAutograd has traced, with Inductor's decompositions."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import (
    has_hint,
    is_concrete_int,
    size_hint,
    statically_known_true,
    sym_eq,
)

from lora_mcts.ops.shape import DTYPE_NAMES, uses_tf32
from lora_mcts.regions import pointwise
from lora_mcts.regions.region import COORDINATES, PRODUCT, Extra, Operation, Reduction, Region

aten = torch.ops.aten

# On a GPU, Inductor has already made `mm` of a batch of one, which is how `einsum` is traced.
_GEMMS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default)
_VIEWS = (
    aten.view,
    aten.reshape,
    aten._unsafe_view,
    aten.permute,
    aten.squeeze,
    aten.unsqueeze,
    aten.expand,
)
_CONVERT = torch.ops.prims.convert_element_type.default
_IOTA = torch.ops.prims.iota.default
_COUNTING = {"start": 0, "step": 1, "dtype": torch.int64}
_OF_MASKS = (aten.sub.Tensor, aten.ge.Scalar, aten.le.Scalar)
_WITH_INDICES: dict[object, str] = {aten.max.dim: "max", aten.min.dim: "min"}
_REDUCTIONS: dict[object, str] = {
    **dict.fromkeys((aten.sum.default, aten.sum.dim_IntList), "sum"),
    **dict.fromkeys((aten.mean.default, aten.mean.dim), "mean"),
    **dict.fromkeys((aten.max.default, aten.amax.default), "max"),
    **dict.fromkeys((aten.min.default, aten.amin.default), "min"),
    **_WITH_INDICES,
}

_PLAIN_SUM = "its sum would differ from eager's by that one's own error; see the option move_sums"

# Well within what a problem file may hold.
_MOST_OPERATIONS = 48
_MOST_EXTRAS = 16


# An operator, and its arguments after the first.
Call = tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class Match:
    region: Region
    inputs: tuple[Node, ...]
    nodes: tuple[Node, ...]  # In the graph's order. Only the last is read by any other.
    finish: tuple[Call, ...] = ()  # They make of the region's result what replaces the last node.


class Site(NamedTuple):
    gemm: Node
    matches: Sequence[Match]  # With its epilogue, if that saves a kernel; then without.
    reason: str = ""  # Why there is none.


def find_sites(graph: Graph, move_sums: bool = False) -> list[Site]:
    sites = []
    taken: set[Node] = set()
    for node in graph.nodes:
        if node.target in _GEMMS:
            plain = _match_gemm(node)
            if isinstance(plain, str):
                sites.append(Site(node, [], plain))
                continue
            fused = _Epilogue(plain, taken).longest()
            if _is_plain_sum(fused) and not move_sums:
                sites.append(Site(node, [], _PLAIN_SUM))
                continue
            worth_it = fused.region.reduction or (
                fused.region.epilogue and _is_stored(fused.nodes[-1])
            )
            sites.append(Site(node, [fused, plain] if worth_it else [plain]))
            taken.update(sites[-1].matches[0].nodes)
    return sites


def _is_plain_sum(match: Match) -> bool:
    """Its terms cancel and the library's errors add up, until they fail a check against eager."""
    kinds = (_REDUCTIONS.get(user.target) for user in match.nodes[-1].users)
    return match.region.reduction is not None and match.region.is_affine and "sum" in kinds


def value_of(node: Any) -> Tensor:
    value: Tensor = node.meta["val"]
    return value


def _same(first: Any, second: Any) -> bool:
    """Adds no guard, so that the graph serves all the sizes that it did."""
    return statically_known_true(sym_eq(first, second))


def _is_dense(sizes: Sequence[Any], strides: Sequence[Any]) -> bool:
    return all(
        _same(size, 1) or _same(stride, math.prod(sizes[dim + 1 :]))
        for dim, (size, stride) in enumerate(zip(sizes, strides, strict=True))
    )


def _swapped(dims: Sequence[Any]) -> tuple[Any, ...]:
    return (*dims[:-2], dims[-1], dims[-2])


def _extra_of(tensor: Tensor, shape: Sequence[Any]) -> Extra | None:
    """How `tensor` is broadcast to `shape`, whose last dimension is Y's columns."""
    *leading, last = (1,) * (len(shape) - tensor.dim()) + tuple(tensor.shape)
    has_rows = not all(_same(size, 1) for size in leading)
    if has_rows and not _same(tuple(leading), tuple(shape[:-1])):
        return None
    return Extra(has_rows, not _same(last, 1)) if _is_dense(tensor.shape, tensor.stride()) else None


def _match_gemm(gemm: Node) -> Match | str:
    *biases, a_node, b_node = gemm.args
    a, b, y = map(value_of, (a_node, b_node, gemm))
    batched = y.dim() == 3
    sizes = (*y.shape[-2:], a.shape[-1], y.shape[0] if batched else 1)
    if y.dtype not in DTYPE_NAMES:
        return f"{y.dtype} is not served"
    if not all(map(has_hint, sizes)):
        return "its sizes depend on the data"
    if any(factor != 1 for factor in gemm.kwargs.values()) or (batched and biases):
        return "it has an alpha or a beta, or is a batch with a bias"
    by_columns = [not _is_dense(each.shape, each.stride()) for each in (a, b)]
    for turned, operand in zip(by_columns, (a, b), strict=True):
        if turned and not _is_dense(_swapped(operand.shape), _swapped(operand.stride())):
            return "an operand is neither row-major nor column-major"
    extras = tuple(filter(None, (_extra_of(value_of(bias), y.shape) for bias in biases)))
    if len(extras) < len(biases):
        return "its bias is not contiguous"
    m, n, k, items = map(size_hint, sizes)
    dynamic = (i for i in (3, 0, 1, 2) if not is_concrete_int(sizes[i]))
    region = Region(
        y.device,
        y.dtype,
        uses_tf32(y.dtype),
        (m, n, k, items),
        next(dynamic, 3 if batched else 0),
        (by_columns[0], by_columns[1]),
        batched,
        extras,
        has_bias=bool(biases),
    )
    return Match(region, tuple(_nodes((a_node, b_node, *biases))), (gemm,))


def _nodes(arguments: Iterable[object]) -> list[Node]:
    return [each for each in arguments if isinstance(each, Node)]


def _is_view(node: Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in _VIEWS


def _is_stored(node: Node) -> bool:
    """Whether it goes to memory for all its readers. Inductor would fuse it into any other."""

    def reads_memory(user: Node) -> bool:
        if _is_view(user):
            return _is_stored(user)
        return user.op == "output" or user.target in _GEMMS

    return all(map(reads_memory, node.users))


def _with_reduction(match: Match, node: Node) -> Match | None:
    """`node` stays in the graph, with one element left of each line that the region folds."""
    region = match.region
    if node.target not in _REDUCTIONS or node.kwargs:
        return None
    if region.batched or region.dtype != torch.float32:
        return None
    if node.target in _WITH_INDICES and any(user.args[1:] != (0,) for user in node.users):
        return None
    shape = value_of(node.args[0]).shape
    if not shape or not _same(shape[-1], value_of(match.nodes[0]).shape[-1]):
        return None
    given: Any = node.args[1] if len(node.args) > 1 else None
    listed = [given] if isinstance(given, int) else given or range(len(shape))
    dims = {dim % len(shape) for dim in listed}
    if len(shape) - 1 in dims:
        dim, folded, kept = 1, shape[-1], (*shape[:-1], 1)
    elif len(dims) == len(shape) - 1:
        dim, folded, kept = 0, math.prod(shape[:-1]), (*[1] * len(dims), shape[-1])
    else:
        return None

    kind = _REDUCTIONS[node.target]
    sizes = [int(size) if is_concrete_int(size) else -1 for size in kept]
    if sizes.count(-1) > 1 or (kind == "mean" and not is_concrete_int(folded)):
        return None
    finish: list[Call] = [(aten.view.default, sizes)]
    epilogue = region.epilogue
    if kind == "mean":
        finish.append((aten.div.Tensor, int(folded)))
    if kind == "min":
        last = f"v{len(epilogue) - 1}" if epilogue else PRODUCT
        epilogue += (Operation(aten.neg.default, (last,), "-{0}"),)
        finish.append((aten.neg.default,))
    reduction = Reduction(kind in ("sum", "mean"), dim)
    region = dataclasses.replace(region, epilogue=epilogue, reduction=reduction)
    return Match(region, match.inputs, match.nodes, tuple(finish))


class _Epilogue:
    """Follows a matmul's result through pointwise operations, and views that keep its order."""

    def __init__(self, plain: Match, taken: set[Node]) -> None:
        (self.gemm,) = plain.nodes
        self.plain = plain
        self.taken = taken
        self.inputs = list(plain.inputs)
        self.extras = list(plain.region.extras)
        self.operations: list[Operation] = []
        self.names = {self.gemm: PRODUCT}
        self.views: dict[Node, tuple[Call, ...]] = {self.gemm: ()}

    def longest(self) -> Match:
        """The most nodes of which the rest of the graph reads only the last."""
        best = self.plain
        unread = dict.fromkeys(self.gemm.users)
        while unread and len(self.operations) < _MOST_OPERATIONS:
            node = min(unread)
            if len(unread) == 1 and node.args[:1] == best.nodes[-1:]:
                best = _with_reduction(best, node) or best
            if node in self.taken or not self._take(node) or len(self.extras) > _MOST_EXTRAS:
                break
            del unread[node]
            if not unread and value_of(node).dtype == best.region.dtype:
                region = dataclasses.replace(
                    best.region, extras=tuple(self.extras), epilogue=tuple(self.operations)
                )
                best = Match(region, tuple(self.inputs), tuple(self.names), self.views[node])
            unread.update(node.users)
        return best

    def _take(self, node: Node) -> bool:
        result = node.meta.get("val")
        if not isinstance(result, Tensor) or not _is_dense(result.shape, result.stride()):
            return False
        source = next(each for each in node.all_input_nodes if each in self.names)
        views = self.views[source]
        name: str | None = self.names[source]
        if _is_view(node):
            views += ((node.target, *node.args[1:]),)
        elif node.target is _CONVERT:
            if not all(self._is_float(value_of(each)) for each in (source, node)):
                return False
        else:
            name = self._operation(node, value_of(source).shape)
        if name is None:
            return False
        self.views[node], self.names[node] = views, name
        return True

    def _is_float(self, tensor: Tensor) -> bool:
        return tensor.dtype in (self.plain.region.dtype, torch.float32)

    def _operation(self, node: Node, shape: Sequence[Any]) -> str | None:
        rule = pointwise.rule_for(node.target, node.args)
        if rule is None or node.kwargs or not _same(tuple(value_of(node).shape), tuple(shape)):
            return None
        if not shape or not _same(shape[-1], value_of(self.gemm).shape[-1]):
            return None
        pairs = zip(node.args, rule.operands, strict=True)
        return self._append(node, rule, (self._operand(each, kind, shape) for each, kind in pairs))

    def _append(
        self, node: Node, rule: pointwise.Rule, given: Iterable[str | float | None]
    ) -> str | None:
        """The name of the operation's result, if it has all its operands."""
        operands = tuple(each for each in given if each is not None)
        if len(operands) < len(node.args):
            return None
        target: Any = node.target
        self.operations.append(Operation(target, operands, rule.formula))
        return f"v{len(self.operations) - 1}"

    def _operand(self, argument: object, kind: str, shape: Sequence[Any]) -> str | float | None:
        if not isinstance(argument, Node):
            is_number = kind == "f" and isinstance(argument, int | float)
            return pointwise.rounded(argument) if is_number else None
        tensor = value_of(argument)
        if not isinstance(tensor, Tensor):  # A symbolic number.
            return None
        if argument in self.names:
            fits = tensor.dtype == torch.bool if kind == "c" else self._is_float(tensor)
            return (
                self.names[argument] if fits and _same(tuple(tensor.shape), tuple(shape)) else None
            )
        if kind == "c":
            as_computed = len(shape) == 2 and _same(tuple(shape), tuple(value_of(self.gemm).shape))
            return self._of_coordinates(argument) if as_computed else None
        if not self._is_float(tensor):
            return None
        if argument.target in (aten.full.default, aten.scalar_tensor.default):
            return self._operand(argument.args[-1], kind, shape)
        return self._extra(argument, shape)

    def _of_coordinates(self, argument: object) -> str | float | None:
        """A mask such as `triu` makes, or a part of it. Floats hold its integers exactly."""
        if not isinstance(argument, Node):
            return float(argument) if isinstance(argument, int) else None
        if argument.target is aten.unsqueeze.default:
            (iota,) = argument.all_input_nodes
            if iota.target is not _IOTA or not _COUNTING.items() <= iota.kwargs.items():
                return None
            dim = 0 if argument.args[1] in (1, -1) else 1
            spans = _same(iota.meta["val"].shape[0], value_of(self.gemm).shape[dim])
            return COORDINATES[dim] if spans else None
        rule = pointwise.rule_for(argument.target, argument.args)
        if rule is None or argument.kwargs or argument.target not in _OF_MASKS:
            return None
        return self._append(argument, rule, map(self._of_coordinates, argument.args))

    def _extra(self, node: Node, shape: Sequence[Any]) -> str | None:
        region = self.plain.region
        if node.target is _CONVERT and value_of(node).dtype != region.dtype:
            node = node.all_input_nodes[0]
        tensor = value_of(node)
        extra = _extra_of(tensor, shape)
        if extra is None or (tensor.dtype, tensor.device) != (region.dtype, region.device):
            return None
        if region.batched and not extra.has_rows:  # All the items share it.
            return None
        known = list(zip(self.inputs[2:], self.extras, strict=True))
        if (node, extra) in known:
            return f"e{known.index((node, extra))}"
        self.inputs.append(node)
        self.extras.append(extra)
        return f"e{len(known)}"
