"""Decides who computes each matmul of a graph, and tunes the regions that are new."""

import functools
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from lora_mcts import UserError
from lora_mcts.native import toolchain
from lora_mcts.ops import kernels
from lora_mcts.regions import operator, tuning
from lora_mcts.regions.finder import Match, Site
from lora_mcts.regions.region import Region
from lora_mcts.tuning.measure import MAX_ERROR_RATIO
from lora_mcts.tuning.progress import SearchBar
from lora_mcts.tuning.tuning import NO_MEMORY


class Outcome(NamedTuple):
    reason: str  # Why the region is left to Inductor, if it is.
    tuned: kernels.Tuned | None = None
    folder: Path | None = None
    key: str = ""  # The operator's, if it is not.


class Choice(NamedTuple):
    site: Site
    match: Match | None
    outcome: Outcome


_UNTUNED = Outcome("the cache lacks it, and the budget is 0")

# The cache does not keep them, so the next process tries again.
_failures: dict[Region, str] = {}


def choose(sites: Sequence[Site], seconds: float, progress: bool) -> list[Choice]:
    """Each site's first match that a kernel serves, or else its first."""
    outcomes: dict[Region, Outcome] = {}

    def candidates(site: Site) -> Sequence[Match]:
        # If a sum came out inaccurate, the matmul's own kernel would give Inductor the same terms.
        for match in site.matches[:1]:
            reduction, tuned = match.region.reduction, outcomes.get(match.region, _UNTUNED).tuned
            if reduction and reduction.adds and tuned and tuned.error_ratio > MAX_ERROR_RATIO:
                return [match]
        return site.matches

    def served(site: Site) -> Match | None:
        known = (match for match in candidates(site) if match.region in outcomes)
        return next((match for match in known if outcomes[match.region].key), None)

    for rank in (0, 1):
        matches = (candidates(site)[rank:] for site in sites if not served(site))
        regions = dict.fromkeys(rest[0].region for rest in matches if rest)
        outcomes |= _provide(regions, seconds, progress)

    choices = []
    for site in sites:
        match = served(site) or next(iter(site.matches), None)
        choices.append(
            Choice(site, match, outcomes[match.region] if match else Outcome(site.reason))
        )
    for _, match, _ in choices:
        if match and match.region in _failures:
            _warn_once(_failures[match.region])
            break
    return choices


@functools.cache
def _warn_once(cause: str) -> None:
    warnings.warn(f"lora_mcts leaves matmuls to Inductor: {cause}", stacklevel=2)


def _provide(regions: Iterable[Region], seconds: float, progress: bool) -> dict[Region, Outcome]:
    outcomes = {region: _look_up(region) for region in regions}
    wanted = [region for region, outcome in outcomes.items() if outcome is _UNTUNED]
    if not wanted or seconds == 0:
        return outcomes
    with SearchBar(len(wanted), int(seconds), progress) as bar:
        for region in wanted:
            try:
                with bar.searching(str(region)) as each_second:
                    tuning.tune(region, seconds, each_second)
            except torch.OutOfMemoryError:
                _failures[region] = NO_MEMORY
            except (UserError, OSError, RuntimeError) as error:
                _failures[region] = str(error)
            outcomes[region] = _look_up(region)
    return outcomes


def _look_up(region: Region) -> Outcome:
    if region not in _failures:
        try:
            toolchain.required_gpu(region.device)
            return Outcome(why) if (why := tuning.why_hopeless(region)) else _from_cache(region)
        except (UserError, OSError) as error:
            _failures[region] = str(error)
    return Outcome(_failures[region])


def _from_cache(region: Region) -> Outcome:
    folder = tuning.folder_of(region)
    if (tuned := kernels.read(folder)) is None:
        return _UNTUNED
    if not tuned.serves(region.sizes[region.varying]):
        least = f"its kernel gains only from a size of {tuned.least_tokens} on"
        return Outcome(tuned.rejection or least, tuned, folder)
    kernel = tuning.load(region, folder / tuned.library)
    return Outcome("", tuned, folder, operator.serve(region, tuned, kernel))
