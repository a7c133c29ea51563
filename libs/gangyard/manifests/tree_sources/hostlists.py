"""Slurm's hostlist expressions, such as `rack[1-2]-gpu[01-08,12],login`."""

import math
import re
from itertools import product

from gangyard.errors import InvalidInputError
from gangyard.manifests.findings import quoted

MAX_NAMES = 100_000
_MAX_NAME_LENGTH = 253

_ITEM = re.compile(r"(?:[-\w.]|\[[^\[\]]*+\])++", re.ASCII)
_BRACKETS = re.compile(r"\[([^\]]*)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def expand(text: str, limit: int = MAX_NAMES) -> list[str]:
    """Raises InvalidInputError, before making any name that is past `limit`."""
    if stray := re.sub(r"[,\s]", "", _ITEM.sub("\n", text)):
        raise InvalidInputError(f"{quoted(text)} is not a hostlist: unexpected {stray[0]!r}")
    names: list[str] = []
    for item in _ITEM.findall(text):
        pieces = _BRACKETS.split(item)
        brackets = [[_range(part) for part in piece.split(",")] for piece in pieces[1::2]]
        shortest = sum(map(len, pieces[::2])) + len(brackets)
        if shortest > _MAX_NAME_LENGTH:
            raise InvalidInputError(f"{quoted(item)} is over {_MAX_NAME_LENGTH} characters long")
        count = math.prod(sum(len(numbers) for numbers, _ in ranges) for ranges in brackets)
        if len(names) + count > limit:
            raise InvalidInputError(f"{quoted(text)} makes more than {limit:,} names")
        choices = [[piece] for piece in pieces]
        choices[1::2] = [
            [f"{number:0{width}}" for numbers, width in ranges for number in numbers]
            for ranges in brackets
        ]
        names += map("".join, product(*choices))
    return names


def _range(text: str) -> tuple[range, int]:
    """The numbers, and the width to which the first one says that they are padded."""
    match = _RANGE.fullmatch(text.strip())
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise InvalidInputError(f"{quoted(text)} is not a number or a rising range such as 01-16")
    return range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])
