"""The cache folder's files, which appear whole or not at all and are checked when read."""

import contextlib
import dataclasses
import hashlib
import json
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import filelock

from lora_mcts import UserError
from lora_mcts.native import installation

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

# Kernels of version 1 lack the guard of their range and a proxy fence: see migration.py.
_FORMAT_VERSION = 2

_Record = TypeVar("_Record", bound="DataclassInstance")


class UnwritableError(UserError):
    """A cache that is shared read-only still serves what it has."""


def root(version: int = _FORMAT_VERSION) -> Path:
    return installation.cache_root() / f"layers-v{version}"


def digest(content: object) -> str:
    data = content if isinstance(content, bytes) else repr(content).encode()
    return hashlib.sha256(data).hexdigest()[:20]


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes `folder`, and waits for its other writers. The lock ends when its process does."""
    lock = filelock.FileLock(folder / "lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise _unwritable(folder, error) from error
    try:
        yield
    finally:
        lock.release()


def write_record(path: Path, record: "DataclassInstance") -> None:
    fields = dataclasses.asdict(record)
    write_file(path, json.dumps({"fields": fields, "digest": digest(fields)}, indent=1).encode())


def read_record(path: Path, kind: type[_Record]) -> _Record | None:
    """None if it is missing or damaged."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["digest"] == digest(stored["fields"]):
            return kind(**stored["fields"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, LookupError, TypeError):
        pass
    _warn_of_damage(path)
    return None


def add_library(built: Path, folder: Path) -> Path:
    """Names it by its content, since the loader takes a path that it knows for the same code."""
    content = built.read_bytes()
    path = folder / digest(content) / built.name
    write_file(path, content)
    return path


def is_intact(library: Path) -> bool:
    """To be asked before loading, since a library that is cut short crashes the loader."""
    with contextlib.suppress(OSError):
        if digest(library.read_bytes()) == library.parent.name:
            return True
    _warn_of_damage(library)
    return False


def write_file(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise _unwritable(path, error) from error


def _unwritable(path: Path, error: OSError) -> UnwritableError:
    cure = "LORA_MCTS_CACHE moves the cache"
    return UnwritableError(f"cannot write {path}: {error.strerror}; {cure}")


def _warn_of_damage(path: Path) -> None:
    warnings.warn(f"ignoring {path}, which is damaged", stacklevel=3)
