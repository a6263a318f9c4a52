"""Saving without loss: atomic writes, format versions, and state as plain data."""

import os
import pickle
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import cloudpickle
import torch as th
import xxhash
from filelock import FileLock, Timeout

#: Raise this when stored data changes, and add a migration.
FORMAT_VERSION = 4

_TENSOR = ":tensor:"

#: A path, or a binary file that is already open.
File = Any


class NewerFormatError(ValueError):
    """A file is whole, but a later release wrote it."""


@contextmanager
def atomic_write(path: File, default_suffix: str = "") -> Iterator[File]:
    """Open a file that replaces ``path`` only once it is whole."""
    if not isinstance(path, str | os.PathLike):
        yield path
        return
    target = Path(path)
    # A name with a dot may be that of a folder too, as rl-zoo's is for an environment such as Cue0.5-v0.
    if not target.suffix or target.is_dir():
        target = target.with_name(target.name + default_suffix)
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    _clear_partial_files(target.parent)
    with _writing(target.with_name(f".{uuid.uuid4().hex}.partial")) as partial:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)


@contextmanager
def _writing(partial: Path) -> Iterator[Path]:
    """Own a partial file, and leave nothing of it behind. The system frees the lock if this process is killed."""
    lock = partial.with_suffix(".lock")
    held = FileLock(lock, timeout=0).acquire()
    try:
        with held:
            yield partial
    finally:
        partial.unlink(missing_ok=True)
        lock.unlink(missing_ok=True)


def _clear_partial_files(folder: Path) -> None:
    """Remove what killed processes left. A file that is still being written, or is another user's, stays."""
    for partial in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        with suppress(Timeout, PermissionError), _writing(partial):
            pass


@contextmanager
def reading(path: File, default_suffix: str, kind: str) -> Iterator[File]:
    """Open a stored file, and name it in any error that its content causes."""
    is_path = isinstance(path, str | os.PathLike)
    if is_path and not Path(path).is_file() and Path(f"{path}{default_suffix}").is_file():
        path = f"{path}{default_suffix}"
    file = open(path, "rb") if is_path else path
    try:
        yield file
    except ImportError as error:
        raise ValueError(f"{path} needs code that cannot be imported: {error}") from error
    except Exception as error:
        raise ValueError(f"{path} is damaged, or is not a saved {kind} ({type(error).__name__}: {error})") from error
    finally:
        if is_path:
            file.close()


def stamp(kind: str, content: dict[str, Any]) -> dict[str, Any]:
    return {"kind": kind, "format_version": FORMAT_VERSION, **content}


def check_stamp(content: Any, kind: str, source: Any) -> dict[str, Any]:
    """Return ``content`` if it is a ``kind`` in a format that this release reads."""
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise ValueError(f"{source} is damaged, or is not a {kind} saved by sb3-derl")
    if content["format_version"] > FORMAT_VERSION:
        raise NewerFormatError(
            f"{source} has format version {content['format_version']}, which is newer than this release's "
            f"({FORMAT_VERSION}). Upgrade sb3-derl to open it."
        )
    if content.get("kind") != kind:
        raise ValueError(f"{source} holds a {content.get('kind')}, not a {kind}")
    return content


class _Checksummed:
    """Passes writes through, and keeps a checksum of them: pickle has none of its own."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.hash = file, xxhash.xxh3_64()

    def write(self, data: Any) -> int:
        self.hash.update(pickle.PickleBuffer(data).raw())
        return self.file.write(data)


def save_pickle(path: File, kind: str, content: dict[str, Any]) -> None:
    """Write a pickle of ``content``, followed by its 8-byte XXH3 checksum."""
    with atomic_write(path, ".pkl") as file:
        writer = _Checksummed(file)
        cloudpickle.dump(stamp(kind, content), writer)
        file.write(writer.hash.digest())


def load_pickle(path: File, kind: str) -> dict[str, Any]:
    with reading(path, ".pkl", kind) as file:
        data = memoryview(file.read())
        if xxhash.xxh3_64_digest(data[:-8]) != data[-8:]:
            raise ValueError("its checksum does not match")
        content = pickle.loads(data[:-8])
    return check_stamp(content, kind, path)


def _convert(value: Any, convert_leaf: Callable[[Any], Any]) -> Any:
    if type(value) in (dict, OrderedDict) and value.keys() != {_TENSOR}:
        return type(value)((key, _convert(item, convert_leaf)) for key, item in value.items())
    if type(value) in (list, tuple):
        return type(value)(_convert(item, convert_leaf) for item in value)
    return convert_leaf(value)


def without_tensors(state: Any) -> Any:
    """``state`` with its tensors as NumPy arrays, so that it opens on any device."""
    return _convert(state, lambda x: {_TENSOR: x.detach().cpu().numpy().copy()} if isinstance(x, th.Tensor) else x)


def with_tensors(state: Any) -> Any:
    """Undo :func:`without_tensors`."""
    return _convert(state, lambda x: th.tensor(x[_TENSOR]) if type(x) is dict else x)
