"""Plain lines for people. Results go to stdout, and everything else to stderr."""

import sys
from collections.abc import Iterable, Sequence

from gangyard.errors import GangyardError

_MAX_ERROR_LINES = 50


def printable(text: str) -> str:
    """Spells out control characters, so that a user's text can't steer the terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def say(line: str = "") -> None:
    print(printable(line), flush=True)


def say_all(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))
    sys.stdout.flush()


def note(line: str) -> None:
    print(printable(line), file=sys.stderr)


def warn(lines: Iterable[str]) -> None:
    for line in lines:
        note(f"warning: {line}")


def report_failure(error: GangyardError) -> None:
    # A ManifestError brings the warnings found on the way, which often explain it.
    warn(getattr(error, "warnings", ()))
    lines = str(error).split("\n")
    for line in lines[:_MAX_ERROR_LINES]:
        note(f"error: {line}")
    if len(lines) > _MAX_ERROR_LINES:
        note(f"error: and {len(lines) - _MAX_ERROR_LINES} more")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns as kubectl prints them: never wrapped or cut, and `-` for an empty cell."""
    lines = [list(header), *([printable(str(cell)) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        print("   ".join(cells).rstrip())
    sys.stdout.flush()


def duration(seconds: float) -> str:
    """The two largest units, such as 3h20m."""
    minutes, second = divmod(max(0, round(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    day, hour = divmod(hours, 24)
    parts = [(day, "d"), (hour, "h"), (minute, "m"), (second, "s")]
    while len(parts) > 1 and not parts[0][0]:
        del parts[0]
    return "".join(f"{count}{unit}" for count, unit in parts[:2] if count) or "0s"
