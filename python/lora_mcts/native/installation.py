"""Where this package's programs, sources and cache are, in a checkout or once installed."""

import os
from pathlib import Path

import lora_mcts
from lora_mcts import UserError

_CHECKOUT = Path(__file__).resolve().parents[3]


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


def extension_cache() -> Path:
    """Where built .cu files are kept. A checkout keeps its own, and so needs no platformdirs."""
    return (cache_root() if _native_folder() else _CHECKOUT / ".lora-mcts") / "extensions"


def source_root() -> Path:
    """The include root that holds ir/order.h and emitter/runtime/."""
    native = _native_folder()
    root = native / "source" if native else _CHECKOUT
    if not (root / "ir" / "order.h").is_file():
        raise UserError(f"the C++ sources are missing from {root}: install lora-mcts again")
    return root


def cli_path() -> Path:
    """An mcts_cli that is ready to measure if there is a GPU. Its worker may be built first."""
    plain = plain_cli_path()
    native = _native_folder()
    if native is None or os.environ.get("LORA_MCTS_CLI"):
        return plain

    # Not at the top, since importing PyTorch takes seconds.
    import torch

    from lora_mcts.native import worker

    if not torch.cuda.is_available():
        return plain
    return worker.cli_with_worker(native, cache_root() / "workers")


def plain_cli_path() -> Path:
    """An mcts_cli that is there already, and may have no worker."""
    if chosen := os.environ.get("LORA_MCTS_CLI"):
        path = Path(chosen).expanduser().absolute()
        if not _is_program(path):
            raise UserError(f"LORA_MCTS_CLI names {path}, which is not a program")
        return path
    if native := _native_folder():
        path = native / "bin" / "mcts_cli"
        if not _is_program(path):
            raise UserError(f"{path} is missing, or may not be run: install lora-mcts again")
        return path
    candidates = (_CHECKOUT / folder / "mcts_cli" for folder in ("build", "build-test"))
    built = list(filter(_is_program, candidates))
    if not built:
        raise UserError(
            "there is no mcts_cli: run 'bash scripts/build.sh mcts_cli lora_worker' in "
            f"{_CHECKOUT}, or set LORA_MCTS_CLI"
        )
    return max(built, key=lambda path: _is_program(path.with_name("lora_worker")))


def _native_folder() -> Path | None:
    """What CMake adds to a wheel. An editable install keeps it apart from the Python files."""
    folders = (Path(folder) / "_native" for folder in lora_mcts.__path__)
    return next(filter(Path.is_dir, folders), None)


def _is_program(path: Path) -> bool:
    return path.is_file() and os.access(path, os.X_OK)
