"""The one cache of built things: extensions, the worker, the layers' host and their plans.

An entry is a folder that is named by all that went into a build. The build lies inside it, in a
folder that is named by its own content. So damage is found before the loader crashes on it, and the
loader, which takes a path that it knows for the same code, never meets new code at an old path.
"""

import contextlib
import hashlib
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import filelock

from lora_mcts import UserError

_Loaded = TypeVar("_Loaded")

_PARTIAL = "partial-"


class UnwritableError(UserError):
    """A cache that is shared read-only still serves what it has."""

    def __init__(self, path: Path, error: OSError) -> None:
        cause = error.strerror or error
        super().__init__(f"cannot write {path}: {cause}; LORA_MCTS_CACHE moves the cache")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnwritableError(path, error) from error


def digest(content: object) -> str:
    data = content if isinstance(content, bytes) else repr(content).encode()
    return hashlib.sha256(data).hexdigest()[:20]


def digest_of_files(folder: Path) -> str:
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    return digest([(bytes(path.relative_to(folder)), digest(path.read_bytes())) for path in files])


def provide(
    entry: Path, build: Callable[[Path], _Loaded | None], load: Callable[[Path], _Loaded]
) -> _Loaded:
    """What `load` makes of the entry's build. If there is none, one process builds for all.

    `build` fills an empty folder, whose parent is its scratch space. It may return what it had to
    load on the way. `load` raises ImportError for a build of no use, such as another machine's.
    """
    if (loaded := _load(entry, load)) is not None:
        return loaded
    with locked(entry):
        if (loaded := _load(entry, load)) is not None:
            return loaded
        for unusable in filter(Path.is_dir, entry.iterdir()):
            shutil.rmtree(unusable, ignore_errors=True)
        with _partial(entry) as folder:
            loaded = build(folder)
            folder = _seal(folder)
    return load(folder) if loaded is None else loaded


def add(file: Path, entry: Path) -> Path:
    """A copy of `file` as one more build of the entry, which the caller has locked."""
    with _partial(entry) as folder, writing(entry):
        shutil.copy(file, folder)
        return _seal(folder) / file.name


def is_intact(build: Path) -> bool:
    with contextlib.suppress(OSError):
        if digest_of_files(build) == build.name:
            return True
    warn_of_damage(build)
    return False


def warn_of_damage(path: Path) -> None:
    warnings.warn(f"ignoring {path}, which is damaged", stacklevel=3)


@contextlib.contextmanager
def locked(entry: Path) -> Iterator[None]:
    """Makes `entry`, and waits for its other writers. The lock ends when its process does."""
    lock = filelock.FileLock(entry / "lock")
    with writing(entry):
        entry.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            print(f"lora-mcts: waiting for another process in {entry}", file=sys.stderr, flush=True)
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _load(entry: Path, load: Callable[[Path], _Loaded]) -> _Loaded | None:
    for build in filter(Path.is_dir, entry.glob("*")):
        if not build.name.startswith(_PARTIAL) and is_intact(build):
            with contextlib.suppress(ImportError):
                return load(build)
    return None


@contextlib.contextmanager
def _partial(entry: Path) -> Iterator[Path]:
    """The compilers of a killed build may still be writing, so no two builds share a folder."""
    with writing(entry):
        private = tempfile.TemporaryDirectory(
            prefix=_PARTIAL, dir=entry, ignore_cleanup_errors=True
        )
        # Unlike its parent, it may be read by whoever shares the cache.
        folder = Path(private.name) / "build"
        folder.mkdir()
    with private:
        yield folder


def _seal(folder: Path) -> Path:
    with writing(folder):
        build = folder.parents[1] / digest_of_files(folder)
        # Readers take no lock, so an equal build stays where it is.
        if digest_of_files(build) != build.name:
            shutil.rmtree(build, ignore_errors=True)
            folder.rename(build)
    return build
