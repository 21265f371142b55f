"""Prints tables that compare the strategies of the search. No GPU is needed.

It takes the .json files that `mcts_cli --study` has printed. Or it replays the journal of a
subspace that was measured in full: a work folder, a journal.jsonl, or such a file packed by xz.
"""

import argparse
import dataclasses
import json
import lzma
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from lora_mcts import UserError
from lora_mcts.native import installation

_GAPS = (0.03, 0.01)
_BUDGETS = (10, 30, 100)

Curve = Sequence[float]  # The best value so far after each trial, as a share of the space's best.


@dataclasses.dataclass(frozen=True)
class Variant:
    name: str
    flags: tuple[str, ...] = ()
    warm: bool = False
    plotted: bool = True


VARIANTS = (
    Variant("MCTS"),
    Variant("MCTS, warm start", warm=True),
    Variant("random", ("--strategy", "random")),
    Variant("greedy", ("--strategy", "greedy")),
    Variant("beam", ("--strategy", "beam")),
    Variant("MCTS, no counters", ("--counters", "none"), plotted=False),
    Variant("MCTS, mean backup", ("--backup", "mean"), plotted=False),
    Variant("MCTS, milestone reward", ("--reward", "milestone"), plotted=False),
)
PRIORS = {"with priors": (), "without priors": ("--no-priors",)}


def main(argv: Sequence[str] | None = None) -> int:
    flags = _parser().parse_args(argv)
    try:
        if all(path.suffix == ".json" for path in flags.files):
            results = _gather(flags.files)
        elif len(flags.files) > 1:
            raise UserError("give one journal, or else only the .json files of studies")
        else:
            with tempfile.TemporaryDirectory() as folder:
                results = _replay_all(flags, Path(folder))
        for title, curves in results.items():
            print(f"{format_table(title, curves)}\n")
        if flags.plot:
            from lora_mcts.tools.compare_plot import draw

            hidden = {each.name for each in VARIANTS if not each.plotted}
            draw(results, {name for each in results.values() for name in each} - hidden, flags.plot)
    except (UserError, OSError, ImportError, lzma.LZMAError) as error:
        print(f"compare.py: {error}", file=sys.stderr)
        return 2
    return 0


def trials_to_reach(curve: Curve, gap: float) -> float:
    """Infinite if the curve never comes within `gap` of the best."""
    return next((trial for trial, share in enumerate(curve, 1) if share >= 1 - gap), math.inf)


def format_table(title: str, variants: Mapping[str, Sequence[Curve]]) -> str:
    """Medians over the seeds."""
    trials = min(len(curves[0]) for curves in variants.values())
    budgets = [count for count in _BUDGETS if count < trials] + [trials]
    head = [title[0].upper() + title[1:]]
    head += [f"Trials to {gap:.0%}" for gap in _GAPS] + [f"After {count}" for count in budgets]
    rows = [head, ["---"] * len(head)]
    for name, curves in variants.items():
        needs = [statistics.median(trials_to_reach(c, gap) for c in curves) for gap in _GAPS]
        shares = [statistics.median(c[count - 1] for c in curves) for count in budgets]
        cells = [f"{need:g}" if need < math.inf else f"over {trials}" for need in needs]
        rows.append([name, *cells, *(f"{share:.1%}" for share in shares)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("files", type=Path, nargs="+", help="studies, or a subspace's journal")
    parser.add_argument("--warm-start", type=Path, metavar="JOURNAL", help="of any other search")
    parser.add_argument("--seeds", type=int, default=301, help="of a replay; default: %(default)s")
    parser.add_argument("--trials", type=int, default=300, help="of a replay; default: %(default)s")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the curves there")
    parser.add_argument("--cli", type=Path, help="default: the mcts_cli that is built or installed")
    return parser


def _gather(files: Sequence[Path]) -> dict[str, dict[str, list[Curve]]]:
    """Each strategy over all problems and seeds, and then MCTS on each problem."""
    studies = {path.stem: _read_study(path) for path in files}
    strategies: dict[str, list[Curve]] = {}
    for study in studies.values():
        for name, curves in study.items():
            strategies.setdefault(name, []).extend(curves)
    return {"all problems": strategies, "MCTS": {name: s["MCTS"] for name, s in studies.items()}}


def _read_study(path: Path) -> dict[str, list[Curve]]:
    try:
        study = json.loads(path.read_bytes())
        finished, best, curves = study["finished"], study["best"], study["curves"]
        trials = max(map(len, curves["MCTS"]))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not what mcts_cli --study prints") from error
    if not finished:
        raise UserError(f"the study in {path} was cut short: give its command again")
    if not best:
        raise UserError(f"no candidate of the study in {path} passed")
    # A search that ran out of programs stays where it was.
    return {
        name: [[v / best for v in c + [max(c, default=0)] * (trials - len(c))] for c in seeds]
        for name, seeds in curves.items()
    }


def _unpacked(journal: Path, copy: Path) -> Path:
    if journal.suffix != ".xz":
        return journal
    copy.write_bytes(lzma.decompress(journal.read_bytes()))
    return copy


def _replay_all(flags: argparse.Namespace, folder: Path) -> dict[str, dict[str, list[Curve]]]:
    cli = flags.cli or installation.plain_cli_path()
    command = [cli, "--replay", _unpacked(flags.files[0], folder / "journal")]
    command += ["--seeds", str(flags.seeds), "--trials", str(flags.trials)]
    earlier = flags.warm_start and _unpacked(flags.warm_start, folder / "earlier")
    results: dict[str, dict[str, list[Curve]]] = {title: {} for title in PRIORS}
    for title, priors in PRIORS.items():
        for variant in VARIANTS:
            if variant.warm and not earlier:
                continue
            warmth = ["--warm-start", earlier] if variant.warm else []
            results[title][variant.name] = _replay([*command, *priors, *variant.flags, *warmth])
    return results


def _replay(command: Sequence[str | Path]) -> list[Curve]:
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode != 0:
        raise UserError(run.stderr.strip())
    replay = json.loads(run.stdout)
    return [[value / replay["best"] for value in curve] for curve in replay["curves"]]


if __name__ == "__main__":
    raise SystemExit(main())
