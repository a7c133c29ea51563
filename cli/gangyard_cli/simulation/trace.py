"""Reads a job trace: a CSV file, as people and spreadsheets save it."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from gangyard.errors import InvalidInputError
from gangyard.manifests.findings import quoted
from gangyard.manifests.shapes import INT32_MAX, INT32_MIN
from gangyard.manifests.submissions import MAX_PODS
from gangyard_cli.simulation import numbers, separators
from gangyard_cli.simulation.numbers import LATEST_SECONDS, LONGEST_SECONDS

GPUS_PER_POD = 8

_REQUIRED = ("job_id", "submission_time", "duration", "num_gpu")
_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 200
_MAX_FAULTS = 20
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# The fence is that of a table which was copied from Markdown.
_COMMENT_MARKS = ("#", "```")
# The rules of a table from Markdown or a database's shell, and psql's last line.
_DECORATION = re.compile(r"[|+: ]*-[|+: -]*|\(\d+ rows?\)")
_GAP = re.compile(r"[\s-]+")
_NUMBER_CELL = re.compile(rf'[{_SEPARATORS}][ "]*\d')


@dataclass(frozen=True, slots=True)
class TraceRow:
    """Times are in milliseconds, and `time_limit` is in seconds."""

    line: int
    job_id: str
    submission_time: int
    duration: int
    num_gpu: int
    queue: str = ""
    priority: int = 0
    time_limit: int | None = None
    interruptible: bool = False
    checkpoint_interval: int | None = None


@dataclass(frozen=True)
class Trace:
    path: Path
    rows: list[TraceRow]
    columns: Mapping[str, int]
    warnings: list[str]

    def where(self, line: int, column: str) -> str:
        index = self.columns.get(column)
        place = f"no column {column}" if index is None else f"column {index + 1} ({column})"
        return f"{self.path}:{line}: {place}"


def _job_id(text: str) -> str:
    if not text:
        raise ValueError("is empty")
    if "\n" in text or "\r" in text:
        raise ValueError("spans several lines; is a quote left open?")
    if text.lower().rstrip(":") in ("total", "totals", "grand total"):
        raise ValueError(f"{quoted(text)} looks like a row of sums; remove it, or rename the job")
    return text


def _time_limit(text: str) -> int:
    return math.ceil(numbers.number(text, 1, INT32_MAX))


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise ValueError(f"must be true or false, not {quoted(text)}")
    return _TRUTHS[text.lower()]


_TEXT_COLUMNS: dict[str, Callable[[str], Any]] = {
    "job_id": _job_id,
    "queue": str,
    "interruptible": _truth,
}
_NUMBER_COLUMNS: dict[str, Callable[[str], Any]] = {
    "submission_time": lambda text: numbers.milliseconds(text, LATEST_SECONDS),
    "duration": lambda text: numbers.milliseconds(text, LONGEST_SECONDS),
    "num_gpu": lambda text: numbers.whole_number(text, 0, MAX_PODS * GPUS_PER_POD),
    "priority": lambda text: numbers.whole_number(text, INT32_MIN, INT32_MAX),
    "time_limit": _time_limit,
    "checkpoint_interval": numbers.interval_ms,
}
_COLUMNS = _TEXT_COLUMNS | _NUMBER_COLUMNS


def read_trace(path: Path) -> Trace:
    """Raises InvalidInputError, with a line for each of the first faults."""
    text = _read_text(path)
    header_line, separator, header = _find_header(path, text)
    trace = Trace(path, [], *_columns(f"{path}:{header_line}", header))
    first_lines: dict[str, int] = {}
    faults: list[str] = []
    records = list(_records(trace, text, separator, header_line, len(header)))
    numeric = [index for name, index in trace.columns.items() if name in _NUMBER_COLUMNS]
    mark = separators.decimal_mark(
        (cells[index] for _, cells in records for index in numeric if index < len(cells)), separator
    )
    for line, cells in records:
        if _column_name(cells[0]) == header[0] and list(map(_column_name, cells)) == header:
            continue  # Files were joined.
        if len(cells) > len(header) and any(cells[len(header) :]):
            faults.append(
                f"{path}:{line}: column {len(header) + 1}: the row has {len(cells)} cells and the "
                f"header {len(header)}; does a value hold a {separator!r}?"
            )
        elif row := _read_row(trace, line, cells, mark, faults):
            trace.rows.append(row)
            if (first := first_lines.setdefault(row.job_id, line)) != line:
                cause = f"{quoted(row.job_id)} is also on line {first}"
                faults.append(f"{trace.where(line, 'job_id')}: {cause}")
        if len(faults) >= _MAX_FAULTS:
            faults.append(f"{path}: the lines after {line} were not checked")
            break
    if faults or not trace.rows:
        raise InvalidInputError("\n".join(faults) or f"{path}: has a header but no jobs")
    return trace


def _read_text(path: Path) -> str:
    try:
        # Joined files have a byte-order mark each.
        return path.read_bytes().decode().replace("\ufeff", "")
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(f"{path}:{line}: is not UTF-8 text; save it as CSV UTF-8") from None


def _column_name(cell: str) -> str:
    return _GAP.sub("_", cell.strip().lstrip("#").strip().lower())


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(_COMMENT_MARKS)


def _cells(line: str, separator: str) -> list[str]:
    lines = [line[: csv.field_size_limit()]]
    return next(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _find_header(path: Path, text: str) -> tuple[int, str, list[str]]:
    """The line, and the separator, that give the most of the required columns.

    If only comments name them, as numpy writes it, it is the last of those above the rows.
    """
    best: tuple[int, str, list[str]] = (1, ",", [])
    best_rank = (False, 0, 0)
    lines = islice(io.StringIO(text, newline=None), _LINES_BEFORE_HEADER + 1)
    for number, line in enumerate(lines, 1):
        comment = _is_comment(line)
        for separator in _SEPARATORS:
            names = [_column_name(cell) for cell in _cells(line, separator)]
            found = len({*names} & {*_REQUIRED})
            rank = (found > 1 and not comment, found, number if comment else 0)
            if rank > best_rank:
                best, best_rank = (number, separator, names), rank
        if best_rank[1] == len(_REQUIRED) and not comment and _NUMBER_CELL.search(line):
            break
    missing = [name for name in _REQUIRED if name not in best[2]]
    if len(missing) == len(_REQUIRED):
        raise InvalidInputError(
            f"{path}:1: found no header with the columns {', '.join(_REQUIRED)}, in UTF-8 and "
            "separated by commas, semicolons, tabs or bars"
        )
    if missing:
        raise InvalidInputError(
            f"{path}:{best[0]}: the header lacks the column{'s' * (len(missing) > 1)} "
            f"{', '.join(missing)}; it has {quoted(', '.join(best[2]))}"
        )
    return best


def _columns(where: str, header: Sequence[str]) -> tuple[dict[str, int], list[str]]:
    """Each known column's index, and a warning about the others."""
    columns: dict[str, int] = {}
    for index, name in enumerate(header):
        if name in _COLUMNS and columns.setdefault(name, index) != index:
            raise InvalidInputError(f"{where}: column {index + 1} ({name}): is given twice")
    ignored = ", ".join(quoted(name) for name in header if name and name not in _COLUMNS)
    return columns, [f"{where}: these columns are ignored: {ignored}"] if ignored else []


def _records(
    trace: Trace, text: str, separator: str, header_line: int, width: int
) -> Iterator[tuple[int, list[str]]]:
    """The rows after the header but blanks and comments, each with the line that it starts on.

    Warns of the lines that give no job although they look like one.
    """
    lines = islice(enumerate(io.StringIO(text, newline=""), 1), header_line, None)
    commented: list[int] = []
    enclosed: list[int] = []
    for line, first in lines:
        if _is_comment(first):
            _check_comment(trace, line, first.split(separator))
            if len(cells := _cells(first, separator)) >= width and _is_like_a_job(trace, cells):
                commented.append(line)
        elif not _DECORATION.fullmatch(first.strip()):
            try:
                cells, further = _record(first, (each for _, each in lines), separator)
            except csv.Error as error:
                cause = f"{error}; is a quote left open?"
                raise InvalidInputError(f"{trace.path}:{line}: {cause}") from None
            for number, each in enumerate(further, line + 1):
                if _is_like_a_job(trace, each.split(separator)):
                    enclosed.append(number)
            # A spreadsheet puts a comment that holds the separator in quotes.
            if any(cells[1:]) or (any(cells) and not _is_comment(cells[0])):
                yield line, cells
    for found, cause in (
        (commented, "is skipped as a comment; if it is a job, put its first cell in double quotes"),
        (enclosed, "continues a value of the line above; is a quote left open?"),
    ):
        if found:
            more = f" (and {len(found) - 1:,} more)" if found[1:] else ""
            trace.warnings.append(f"{trace.path}:{found[0]}{more}: looks like a job, but {cause}")


def _record(first: str, rest: Iterator[str], separator: str) -> tuple[list[str], list[str]]:
    """Its cells, and the lines that it took of the rest."""
    further: list[str] = []

    def lines() -> Iterator[str]:
        yield first
        for each in rest:
            further.append(each)
            yield each
        raise csv.Error("the file ends inside a value")

    cells = next(csv.reader(lines(), delimiter=separator, skipinitialspace=True))
    if further:
        # Text after a closing quote is harmless on one line. Here it shows two stray quotes.
        next(csv.reader([first, *further], delimiter=separator, skipinitialspace=True, strict=True))
    return [cell.strip() for cell in cells], further


def _is_like_a_job(trace: Trace, cells: Sequence[str]) -> bool:
    indexes = (trace.columns[name] for name in _REQUIRED if name in _NUMBER_COLUMNS)
    return all(index < len(cells) and re.match(r'[\s"]*\d', cells[index]) for index in indexes)


def _check_comment(trace: Trace, line: int, cells: Sequence[str]) -> None:
    """A row may begin with a job's number, #123, or with #N/A, and is not dropped unasked."""
    first = cells[0].strip()
    has_numbers = any(re.match(r'[\s"]*\d', cell) for cell in cells[1:])
    if re.match(r"#\S", first) and has_numbers:
        raise InvalidInputError(
            f"{trace.path}:{line}: column 1: {quoted(first)} may be a value or a comment; "
            "put a value in double quotes, or a space after a comment's #"
        )


def _read_row(
    trace: Trace, line: int, cells: Sequence[str], mark: str | None, faults: list[str]
) -> TraceRow | None:
    values, known_faults = {}, len(faults)
    for name, index in trace.columns.items():
        text = cells[index] if index < len(cells) else ""
        try:
            if name in _NUMBER_COLUMNS:
                text = separators.plain(text, mark)
            if text or name in _REQUIRED:
                values[name] = _COLUMNS[name](text)
        except ValueError as error:
            faults.append(f"{trace.where(line, name)}: {error}")
    return TraceRow(line, **values) if len(faults) == known_faults else None
