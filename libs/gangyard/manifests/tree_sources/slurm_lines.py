"""The syntax of Slurm's configuration files: `Key=value` pairs, comments and Include."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gangyard.errors import InvalidInputError
from gangyard.manifests.findings import ManifestError, quoted, sentence
from gangyard.manifests.tree_sources.files import read_source_file

_MAX_FILES = 1000
_MAX_DEPTH = 16

_PAIR = re.compile(r'(\w+)\s*=(?:\s*"([^"]*)"|\s*(?!\w+\s*=)([^\s"]+)|)(?:\s+|\Z)')
_INCLUDE = re.compile(r"include\s+(.+)", re.IGNORECASE)


class Line(NamedTuple):
    """`place` is `file:line`. Keys are as written."""

    place: str
    pairs: list[tuple[str, str]]


def fault(place: str, cause: str) -> ManifestError:
    return ManifestError([sentence(place, cause)])


def read_lines(path: Path) -> Iterator[Line]:
    """Raises ManifestError. A relative Include starts at the folder of `path`."""
    files = 0

    def lines(file: Path, outer: tuple[Path, ...], included_at: str) -> Iterator[Line]:
        nonlocal files
        files += 1
        if file in outer:
            raise fault(included_at, f"{file} includes itself")
        if files > _MAX_FILES or len(outer) > _MAX_DEPTH:
            raise fault(included_at, f"Include is limited to {_MAX_FILES} files, {_MAX_DEPTH} deep")
        try:
            content = read_source_file(file)
        except InvalidInputError as error:
            raise fault(included_at, str(error)) from None
        for number, text in _statements(content.decode("utf-8-sig", errors="replace")):
            place = f"{file}:{number}"
            if "\0" in text:
                raise fault(place, "is not plain text; save the file as UTF-8")
            if match := _INCLUDE.fullmatch(text):
                yield from lines(path.parent / match[1].strip('"'), (*outer, file), place)
            else:
                yield Line(place, _pairs(text, place))

    return lines(path, (), "")


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each with the number of its first line. A backslash continues one on the next."""
    parts: list[str] = []
    for number, line in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        code = line.partition("#")[0].rstrip()
        # Slurm keeps the indentation, which then cuts a list short; nobody means that.
        parts.append(code.lstrip() if parts and parts[-1].endswith(",\\") else code)
        if not code.endswith("\\"):
            if statement := "".join(part.removesuffix("\\") for part in parts).strip():
                yield number - len(parts) + 1, statement
            parts = []


def _pairs(text: str, place: str) -> list[tuple[str, str]]:
    pairs, position = [], 0
    while position < len(text):
        match = _PAIR.match(text, position)
        if not match:
            hint = "; a list has no spaces" if text[:position].rstrip().endswith(",") else ""
            raise fault(place, f"expected Key=value, found {quoted(text[position:])}{hint}")
        pairs.append((match[1], match[2] or match[3] or ""))
        position = match.end()
    return pairs
