"""Collects the files that `-f` names."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from gangyard.errors import InvalidInputError
from gangyard.model.value import Value

_SUFFIXES = (".yaml", ".yml", ".json")


class ManifestFile(Value, frozen=True):
    name: str
    content: bytes


def read_files(paths: Iterable[Path]) -> list[ManifestFile]:
    """Reads files, and the manifests in and below folders, each once. `-` is standard input."""
    files = []
    seen: set[Path] = set()
    for path in paths:
        if str(path) == "-":
            files.append(ManifestFile("<stdin>", sys.stdin.buffer.read()))
            continue
        try:
            files += (ManifestFile(str(file), file.read_bytes()) for file in _walk(path, seen))
        except OSError as error:
            raise InvalidInputError(f"{error.filename or path}: {error.strerror}") from None
    return files


def _walk(path: Path, seen: set[Path]) -> Iterator[Path]:
    path.stat()  # Names a missing path or a loop of links, which `resolve` would not.
    real = path.resolve()
    if real in seen:
        return
    seen.add(real)
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith(".") and (child.suffix.lower() in _SUFFIXES or child.is_dir()):
            yield from _walk(child, seen)
