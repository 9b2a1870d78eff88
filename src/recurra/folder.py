"""The model folder: the only code that writes or reads one.

A save writes every file into `.writing`, renames that to `.committed` (the single commit point), and then moves the
files into place. A reader prefers `.committed`, so after a crash at any moment it sees the old model or the new one.
"""

import json
import os
import shutil
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors.numpy

from recurra import limits
from recurra.errors import ModelError
from recurra.notes import note

FORMAT_VERSION = 1
CONFIG, WEIGHTS, FEATURES, HISTORY = "config.json", "weights.safetensors", "features.safetensors", "history.jsonl"
_WRITING, _COMMITTED, _RESUME, _LOCK = ".writing", ".committed", ".resume", ".lock"
_NOT_CONTENT = {_WRITING, _RESUME, _LOCK, ".DS_Store"}
# An export is a model's folder with these as well. Only a network that works a step at a time has the last two graphs.
REQUIREMENTS, GRAPHS = "requirements.txt", {name: f"{name}.onnx" for name in ("forward", "start", "step")}
_TRAINED, _EXPORTED = "recurra", "recurra-export"
_RUN = "run"  # among the checksums, the fingerprint of a finished run's data and options


@dataclass(frozen=True)
class Contents:
    config: dict[str, Any]
    weights: Mapping[str, np.ndarray]
    features: Mapping[str, np.ndarray]
    history: list[dict[str, Any]]
    graphs: Mapping[str, bytes] = field(default_factory=dict)  # an export's, by the names in GRAPHS
    requirements: str = ""  # written for pip, and never read back


class AlreadyFinished(ModelError):
    """`--resume` found the very model that the run would make."""


@dataclass
class Writer:
    """The right to write one folder, held for a whole run."""

    path: Path
    resume: bool = False
    # The fingerprint of a finished model that is in the folder and may not be replaced.
    kept: str | None = None
    _fingerprint: str | None = field(default=None, init=False)

    def begin(self, fingerprint: str) -> None:
        """Training starts. An earlier run's state goes only now, so that a mistyped command cannot cost it."""
        if self.kept == fingerprint:
            raise AlreadyFinished(f"The run in {self.path} has already finished, and its model is kept.")
        if self.kept:
            raise _occupied(self.path)
        if not self.resume and self._fingerprint is None:
            self.clear_resume_state()
        self._fingerprint = self._fingerprint or fingerprint

    def save(self, contents: Contents, *, finished: bool = True) -> None:
        """The model of a run that is not `finished` may be replaced by `--resume`."""
        if self.kept:
            raise _occupied(self.path)
        files = {
            WEIGHTS: safetensors.numpy.save(dict(contents.weights)),
            FEATURES: safetensors.numpy.save(dict(contents.features)),
            **{GRAPHS[name]: graph for name, graph in contents.graphs.items()},
        }
        checksums: dict[str, Any] = {name: zlib.crc32(content) for name, content in files.items()}
        files[HISTORY] = "".join(json.dumps(record) + "\n" for record in contents.history).encode()
        if contents.graphs:
            files[REQUIREMENTS] = contents.requirements.encode()
        checksums |= {CONFIG: _checksum(contents.config), _RUN: self._fingerprint if finished else None}
        kind = _EXPORTED if contents.graphs else _TRAINED
        config = {"format": kind, "format_version": FORMAT_VERSION, "checksums": checksums, **contents.config}
        files[CONFIG] = json.dumps(config, ensure_ascii=False).encode()
        if len(files[CONFIG]) < limits.MEGABYTE:  # a larger one is mostly long lists, which nobody reads
            files[CONFIG] = json.dumps(config, ensure_ascii=False, indent=1).encode()
        for name, content in files.items():
            if len(content) > _most_bytes(name):
                raise ModelError(
                    f"The model's {name} would be over {_most_bytes(name) // limits.MEGABYTE:,} MB, the most that can "
                    f"be opened, so {self.path} is left as it was. Train with fewer targets, classes or tokens."
                )
        if not finished:
            self.mark_interrupted()
        with _writing_to(self.path):
            staging = self.path / _WRITING
            staging.mkdir()
            for name, content in files.items():
                _write_through(staging / name, content)
            staging.rename(self.path / _COMMITTED)
            _finish_commit(self.path)
            for name in set(GRAPHS.values()) - set(files) if contents.graphs else ():
                (self.path / name).unlink(missing_ok=True)
        if finished:
            self.clear_resume_state()

    def save_resume_state(self, name: str, content: bytes) -> None:
        self.mark_interrupted()
        with _writing_to(self.path):
            draft = self.path / _RESUME / "draft"
            try:
                _write_through(draft, content)
                draft.replace(self.resume_file(name))
            finally:
                draft.unlink(missing_ok=True)

    def mark_interrupted(self) -> None:
        """Lets `--resume` replace the model, even if the run ended before its first saved state."""
        with _writing_to(self.path):
            (self.path / _RESUME).mkdir(exist_ok=True)

    def resume_file(self, name: str) -> Path:
        return self.path / _RESUME / f"{name}.safetensors"

    def clear_resume_state(self) -> None:
        shutil.rmtree(self.path / _RESUME, ignore_errors=True)


class Onlooker(Writer):
    """What every rank but the first has. It writes nothing, and the folder need not exist on its machine."""

    def save(self, contents: Contents, *, finished: bool = True) -> None: ...
    def mark_interrupted(self) -> None: ...
    def clear_resume_state(self) -> None: ...


@contextmanager
def claim(path: Path, *, overwrite: bool = False, resume: bool = False, export: bool = False) -> Iterator[Writer]:
    """Lock `path` for writing a model or an `export`, after checking that nothing of the user's would be lost."""
    with _writing_to(path):
        if path.exists() and not path.is_dir():
            raise ModelError(f"{path} is a file. Set --out to a new folder.")
        if path.exists() and not _format(path) and {entry.name for entry in path.iterdir()} - _NOT_CONTENT:
            raise ModelError(f"{path} holds files that are not a Recurra model. Set --out to a new or empty folder.")
        for entry in (path / _LOCK, path / _COMMITTED, path / _RESUME, *(path / _RESUME).glob("*")):
            if entry.is_symlink():
                raise ModelError(f"{entry} is a link, which Recurra never makes. Remove it, or choose another --out.")
        created = not path.exists()
        path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path / _LOCK)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise ModelError(f"Another run is writing to {path}. Wait for it, or choose another --out.") from None
    try:
        interrupted, kept = (path / _RESUME).is_dir(), None
        found = _format(path)
        if export and (found == _TRAINED or interrupted):
            raise ModelError(f"{path} holds a trained model, which an export never replaces. Choose another --out.")
        if not export and found == _EXPORTED:
            raise ModelError(f"{path} holds an export, which only an export replaces. Choose another --out.")
        if found and not overwrite and not (resume and interrupted):
            # The run may have been killed after its save, or be in a script that always says --resume.
            kept = _finished_run(path) if resume else None
            if not kept:
                raise _occupied(path)
        elif resume and not interrupted:
            note(f"There is nothing to resume in {path}; starting afresh.")
        with _writing_to(path):
            shutil.rmtree(path / _WRITING, ignore_errors=True)
            _finish_commit(path)
        yield Writer(path, resume, kept)
    finally:
        shutil.rmtree(path / _WRITING, ignore_errors=True)
        # Unlinked while still held, so that nobody can lock a file that is about to vanish. Windows refuses.
        with suppress(OSError):
            (path / _LOCK).unlink()
        lock.release()
        if created:
            with suppress(OSError):
                path.rmdir()


def read(path: Path) -> Contents:
    if not path.is_dir():
        raise ModelError(f"There is no model folder at {path}. Give the folder that `recurra train --out` wrote.")
    if not _locate(path, CONFIG).exists():
        raise ModelError(f"{path} is not a Recurra model: it has no {CONFIG}. Give the folder that training wrote.")
    with reading(path, CONFIG):
        config = json.loads(_read_file(path, CONFIG))
        if not isinstance(config, dict) or config.get("format") not in (_TRAINED, _EXPORTED):
            raise ModelError(f"{path} is not a Recurra model: its {CONFIG} was written by something else.")
        if config["format_version"] > FORMAT_VERSION:
            raise ModelError(
                f"{path} has format version {config['format_version']}, and this Recurra reads up to "
                f"{FORMAT_VERSION}. Upgrade Recurra."
            )
        checksums = config.pop("checksums")
        del config["format"], config["format_version"]
        _verify(_checksum(config), checksums[CONFIG])
    loaded: dict[str, Any] = {}
    for name in (WEIGHTS, FEATURES, *(graph for graph in GRAPHS.values() if graph in checksums)):
        with reading(path, name):
            content = _read_file(path, name)
            _verify(zlib.crc32(content), checksums[name])
            loaded[name] = _arrays(content, name) if name in (WEIGHTS, FEATURES) else content
    with reading(path, HISTORY):
        history = [json.loads(line) for line in _read_file(path, HISTORY).splitlines()]
    graphs = {name: loaded[file] for name, file in GRAPHS.items() if file in loaded}
    return Contents(config, loaded[WEIGHTS], loaded[FEATURES], history, graphs)


@contextmanager
def reading(path: Path, name: str) -> Iterator[None]:
    """Report any failure to make sense of a model's file as damage to that file."""
    try:
        yield
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        ArithmeticError,
        MemoryError,
        safetensors.SafetensorError,
    ) as e:
        cause = e.strerror if isinstance(e, OSError) else " ".join(str(e).split())[:200]
        cause = "".join(filter(str.isprintable, cause or ""))  # it may quote the file, which must not steer a terminal
        if not isinstance(e, OSError | ValueError):
            cause = f"{type(e).__name__}: {cause}"
        raise ModelError(f"{path / name} is damaged ({cause}). Copy the model folder again, or train again.") from e


@contextmanager
def _writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"Cannot write to {path}: {error.strerror}. Mend that, or choose another --out.") from error


def _occupied(path: Path) -> ModelError:
    return ModelError(f"{path} already holds a model. Add --overwrite to replace it, or choose another --out.")


def _finished_run(path: Path) -> str | None:
    with reading(path, CONFIG):
        return json.loads(_read_file(path, CONFIG))["checksums"].get(_RUN)


def _most_bytes(name: str) -> int:
    return limits.ARRAY_BYTES if name in (WEIGHTS, FEATURES) else limits.CONFIG_BYTES


def _checksum(config: dict[str, Any]) -> int:
    """Of the values, so that other line endings or indentation do no harm."""
    return zlib.crc32(json.dumps(config, sort_keys=True).encode())


def _verify(found: int, saved: int) -> None:
    if found != saved:
        raise ValueError("its checksum differs from the one saved")


def _locate(path: Path, name: str) -> Path:
    committed = path / _COMMITTED / name
    return committed if committed.exists() else path / name


def _read_file(path: Path, name: str) -> bytes:
    file = _locate(path, name)
    if not file.resolve().is_relative_to(path.resolve()):
        raise ValueError("it links to a file outside the folder")
    found, most = file.stat(), _most_bytes(name)
    if not stat.S_ISREG(found.st_mode):  # a pipe or a device may never end
        raise ValueError("it is not a plain file")
    if found.st_size > most:
        raise ValueError(f"it is larger than {most // 10**6:,} MB, the limit")
    return file.read_bytes()


def _arrays(content: bytes, file: str) -> dict[str, np.ndarray]:
    arrays = safetensors.numpy.load(content)
    for name, array in arrays.items():
        # An array with no values takes no bytes, whatever size it claims.
        if max(array.shape, default=0) > max(array.size, limits.WIDTH) or (file == WEIGHTS and array.dtype.kind != "f"):
            raise ValueError(f"{name} is an array of {array.dtype} with the shape {list(array.shape)}")
    return arrays


def _format(path: Path) -> str | None:
    """Which kind of folder this is, if ours. Told even if its config is damaged, so that `--overwrite` can mend it."""
    try:
        found = json.loads(_read_file(path, CONFIG))["format"]
        return found if found in (_TRAINED, _EXPORTED) else None
    except (OSError, ValueError, LookupError, TypeError, RuntimeError):
        if not all(_locate(path, name).exists() for name in (WEIGHTS, FEATURES, HISTORY)):
            return None
        return _EXPORTED if _locate(path, GRAPHS["forward"]).exists() else _TRAINED


def _write_through(file: Path, content: bytes) -> None:
    with file.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def _finish_commit(path: Path) -> None:
    committed = path / _COMMITTED
    if committed.is_dir() and not committed.is_symlink():
        for file in list(committed.iterdir()):
            file.replace(path / file.name)
        committed.rmdir()
