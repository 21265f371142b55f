"""Where this package's programs, sources and cache are, in a checkout or once installed."""

import os
from pathlib import Path

from lora_mcts import UserError

_PACKAGE = Path(__file__).resolve().parent
_CHECKOUT = _PACKAGE.parents[1]
_NATIVE = _PACKAGE / "_native"  # What CMake adds to a wheel.


def cache_root() -> Path:
    """The user's cache folder for this package. It may not exist yet."""
    if chosen := os.environ.get("LORA_MCTS_CACHE"):
        return Path(chosen).expanduser().absolute()
    try:
        # Not at the top, since a checkout also runs where there is nothing but PyTorch.
        import platformdirs
    except ImportError as error:
        raise UserError(
            "cannot choose a cache folder: 'pip install platformdirs', or set LORA_MCTS_CACHE"
        ) from error
    return platformdirs.user_cache_path("lora-mcts")


def source_root() -> Path:
    """The include root that holds ir/order.h and emitter/runtime/."""
    for root in (_NATIVE / "source", _CHECKOUT):
        if (root / "ir" / "order.h").is_file():
            return root
    raise UserError(f"the C++ sources are missing from {_PACKAGE}: install lora-mcts again")


def cli_path() -> Path:
    """An mcts_cli that is ready to measure: its worker lies beside it."""
    if chosen := os.environ.get("LORA_MCTS_CLI"):
        path = Path(chosen).expanduser().absolute()
        if not _is_program(path):
            raise UserError(f"LORA_MCTS_CLI names {path}, which is not a program")
        return path
    built = [_CHECKOUT / folder / "mcts_cli" for folder in ("build", "build-test")]
    built = [path for path in built if _is_program(path)]
    if not built:
        raise UserError(
            f"there is no mcts_cli: run 'bash scripts/build.sh mcts_cli lora_worker' in "
            f"{_CHECKOUT}, or set LORA_MCTS_CLI"
        )
    return max(built, key=lambda path: _is_program(path.with_name("lora_worker")))


def _is_program(path: Path) -> bool:
    return path.is_file() and os.access(path, os.X_OK)
