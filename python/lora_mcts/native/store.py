"""The layers' records, which appear in the cache whole or not at all and are checked when read."""

import contextlib
import dataclasses
import json
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from lora_mcts.native import cache, installation

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

# Kernels of version 1 lack the guard of their range and a proxy fence: see migration.py.
_FORMAT_VERSION = 2

_Record = TypeVar("_Record", bound="DataclassInstance")


def root(version: int = _FORMAT_VERSION) -> Path:
    return installation.cache_root() / f"layers-v{version}"


def write_record(path: Path, record: "DataclassInstance") -> None:
    fields = dataclasses.asdict(record)
    write_file(
        path, json.dumps({"fields": fields, "digest": cache.digest(fields)}, indent=1).encode()
    )


def read_record(path: Path, kind: type[_Record]) -> _Record | None:
    """None if it is missing or damaged."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["digest"] == cache.digest(stored["fields"]):
            return kind(**stored["fields"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, LookupError, TypeError):
        pass
    cache.warn_of_damage(path)
    return None


def write_file(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise cache.UnwritableError(path, error) from error
