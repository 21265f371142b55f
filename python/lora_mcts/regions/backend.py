"""`torch.compile(backend="lora_mcts")`: Inductor, on graphs whose regions have been replaced."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch._functorch import config as autograd_config
from torch._guards import TracingContext
from torch._inductor import compile_fx, list_mode_options
from torch.fx import GraphModule, Node, map_arg
from torch.utils._python_dispatch import _disable_current_modes

from lora_mcts import UserError
from lora_mcts.regions import finder, operator, report
from lora_mcts.regions.choice import Choice, choose
from lora_mcts.regions.finder import Match
from lora_mcts.tuning import search


def compile_graph(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`options` may hold `budget`, `progress` and `move_sums`. The rest are Inductor's."""
    settings = list_mode_options(mode or "default") | dict(options or {})
    seconds = search.parse_budget(settings.pop("budget", "20s"))
    if 0 < seconds < search.LEAST_SECONDS:
        raise UserError(
            f"a search needs a budget of {search.LEAST_SECONDS} s; 0 uses the cache alone"
        )
    progress = bool(settings.pop("progress", True))
    move_sums = bool(settings.pop("move_sums", False))
    rows = report.start_graph(TracingContext.get_traced_code() or [], example_inputs)

    # For the forward graph, and at the first backward pass for that one's.
    def compile_traced(traced: GraphModule, inputs: Sequence[Any], **arguments: Any) -> Any:
        sites = finder.find_sites(traced.graph, move_sums)
        with _disable_current_modes():  # Trials need real tensors.
            choices = choose(sites, seconds, progress)
        rows.extend(_row(choice, bool(arguments.get("is_backward"))) for choice in choices)
        served = [(match, outcome.key) for _, match, outcome in choices if match and outcome.key]
        # One region's result may be a later one's input.
        for match, key in sorted(served, key=lambda each: each[0].nodes[-1], reverse=True):
            _replace(match, key)
        traced.recompile()
        return compile_fx.compile_fx_inner(traced, inputs, **arguments)

    # That cache is keyed by the graph as it was, and so would mix Inductor's results with these.
    with autograd_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):
        return compile_fx.compile_fx(graph, example_inputs, compile_traced, settings)


def _replace(match: Match, key: str) -> None:
    last = match.nodes[-1]
    result = _call_before(last, operator.run_region, key, list(match.inputs))
    for target, *arguments in match.finish:
        result = _call_before(last, target, result, *arguments)
    last.replace_all_uses_with(result)
    for node in reversed(match.nodes):
        last.graph.erase_node(node)


def _call_before(place: Node, target: Any, *arguments: Any) -> Node:
    with place.graph.inserting_before(place):
        node = place.graph.call_function(target, arguments)
    with place.meta["val"].fake_mode:
        node.meta["val"] = target(*map_arg(arguments, finder.value_of))
    return node


def _row(choice: Choice, backward: bool) -> report.Row:
    site, match, (reason, tuned, folder, _) = choice
    if match is None:
        a, b = map(finder.value_of, site.gemm.args[-2:])
        sizes = (*a.shape[:-1], b.shape[-1], a.shape[-1])
        return report.Row("×".join(map(str, sizes)), backward, reason)
    speedup, error_ratio = (
        (tuned.speedup, tuned.error_ratio) if tuned and tuned.speedup else (None, None)
    )
    return report.Row(str(match.region), backward, reason, speedup, error_ratio, folder)
