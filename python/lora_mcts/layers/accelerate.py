"""Tunes a PEFT model's LoRA layers, and swaps those that gain."""

import collections
import functools
from collections.abc import Callable, Sequence

import torch
from torch import nn

from lora_mcts.layers import survey, swapped
from lora_mcts.layers.kind import Kind
from lora_mcts.layers.report import Report, Row
from lora_mcts.layers.verdict import Verdict, verdict_on
from lora_mcts.layers.whole_step import WholeStep, time_whole_step
from lora_mcts.native import cache
from lora_mcts.native.toolchain import TuningError
from lora_mcts.ops import adapter_kernels, kernels
from lora_mcts.ops.kernels import Tuned
from lora_mcts.ops.parts import Part
from lora_mcts.tuning import search, tuning


def accelerate(
    peft_model: nn.Module,
    example_inputs: survey.ExampleInputs,
    budget: float | str = "10m",
    *,
    retune: bool = False,
    progress: bool = True,
) -> Report:
    """Speeds up the model's LoRA layers in place, and returns a table of what each gained.

    `example_inputs` is a batch of the usual size: a tensor, a tuple of arguments or a dict of
    them. Call this under the autocast and TF32 settings that the model will run with.

    `budget` is the time for all searches together, in seconds or as in "5m". Shapes that the cache
    has cost none of it, unless `retune` is set. With 0, only the cache is used.
    """
    seconds = search.parse_budget(budget)
    findings = survey.survey(peft_model, example_inputs)
    time_step = functools.partial(time_whole_step, peft_model, example_inputs)
    return tune_and_swap(peft_model, findings, seconds, retune, progress, time_step)


def tune_and_swap(
    peft_model: nn.Module,
    findings: survey.Findings,
    seconds: float,
    retune: bool,
    progress: bool,
    time_step: Callable[[torch.device], WholeStep | str],
) -> Report:
    groups: dict[Kind | str, list[str]] = collections.defaultdict(list)
    for name, found in findings.items():
        groups[found].append(name)

    def work(kind: Kind) -> int:
        return len(groups[kind]) * kind.tokens * kind.in_features * kind.out_features

    kinds = sorted((each for each in groups if isinstance(each, Kind)), key=work, reverse=True)
    jobs = {kind: [(shape, kind.tokens) for shape in kind.shapes()] for kind in kinds}
    every_job = [job for own in jobs.values() for job in own]
    outcomes = tuning.tune_all(every_job, seconds, retune, progress)

    rows = []
    for found, names in groups.items():
        if isinstance(found, Kind):
            decision = _decide(found, [outcomes[job] for job in jobs[found]], retune)
            rows += _apply(peft_model, names, found, *decision)
        else:
            rows += _apply(peft_model, names, None, None, found)
    # Only beside new verdicts, so that a later process starts at once.
    gained = [row.kind for row in rows if row.swapped and row.verdict and row.verdict.is_new]
    return Report(tuple(rows), time_step(gained[0].device) if gained and gained[0] else None)


def _decide(
    kind: Kind, outcomes: Sequence[Tuned | TuningError], retune: bool
) -> tuple[Verdict | None, str]:
    tuned = []
    for outcome in outcomes:
        if isinstance(outcome, TuningError):
            return None, str(outcome)
        tuned.append(outcome)
    try:
        adapter_kernels.prepare(_parts(kind, tuned), kind.device)
        kernels.forget()
        verdict = verdict_on(kind, tuned, afresh=retune)
    except (TuningError, cache.UnwritableError) as error:
        return None, str(error)
    except torch.OutOfMemoryError:
        return None, tuning.NO_MEMORY
    reasons = [verdict.rejection] if verdict.rejection else []
    for direction, each in zip(("forward", "backward"), tuned, strict=False):
        if each.rejection:
            reasons.append(f"{direction} is by PyTorch's calls, as {each.rejection}")
    if any(each.rejection for each in tuned):
        reasons.append("retune=True searches again")
    return verdict, "; ".join(reasons)


def _parts(kind: Kind, tuned: Sequence[Tuned]) -> list[Part]:
    if not kind.threshold or len(tuned) < 2 or tuned[1].rejection:
        return kind.fixed_parts()
    return [*kind.fixed_parts(), kernels.masked_part(tuned[1], kind.shapes()[1])]


def _apply(
    model: nn.Module, names: Sequence[str], kind: Kind | None, verdict: Verdict | None, reason: str
) -> list[Row]:
    layers = {name: model.get_submodule(name) for name in names}
    if verdict and verdict.least_tokens:
        for layer in layers.values():
            swapped.swap(layer, verdict.least_tokens)
        return [Row(tuple(names), True, reason, kind, verdict)]
    if verdict:
        for layer in layers.values():
            swapped.restore_if_fused_at(layer, verdict.tokens)
    earlier = tuple(name for name in names if swapped.is_swapped(layers[name]))
    rows = [
        Row(earlier, True, f"by an earlier call; this time, {reason}", kind, verdict),
        Row(tuple(name for name in names if name not in earlier), False, reason, kind, verdict),
    ]
    return [row for row in rows if row.layers]
