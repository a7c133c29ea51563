"""Readings in Prometheus' text format.

The client library makes an object of each line and checks each of its label names, which takes
seconds for the series of 2,000 queues. Here a series is one template.
"""

from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from operator import itemgetter

from prometheus_client.utils import floatToGoString

from gangyard.runtime.series import Kind, Readings, Series


def text_of(readings: Readings) -> Iterator[bytes]:
    """One piece for each series."""
    quoted, number = cache(_quoted), cache(floatToGoString)
    for series, cells in readings.cells.items():
        name, shared = series.name, readings.shared_values(series)
        order = sorted(enumerate(series.labels), key=itemgetter(1))
        template = ",".join(f"{label}={{{index}}}" for index, label in order)
        bounds = [*(str(bound).removesuffix(".0") for bound in series.bounds), "+Inf"]
        lines = [_heading(series)]
        for values, cell in cells.items():
            labels = template.format(*map(quoted, values + shared))
            braces = labels and f"{{{labels}}}"
            if series.kind is not Kind.HISTOGRAM:
                lines.append(f"{name}{braces} {number(cell[0])}\n")
                continue
            bucket = f"{name}_bucket{{{labels}{',' if labels else ''}le="
            for bound, count in zip(bounds, accumulate(cell), strict=False):
                lines.append(f'{bucket}"{bound}"}} {number(count)}\n')
            lines.append(f"{name}_count{braces} {number(sum(cell[:-1]))}\n")
            lines.append(f"{name}_sum{braces} {number(cell[-1])}\n")
        yield "".join(lines).encode()


def _heading(series: Series) -> str:
    text = series.description.replace("\\", r"\\").replace("\n", r"\n")
    return f"# HELP {series.name} {text}\n# TYPE {series.name} {series.kind.lower()}\n"


def _quoted(value: str) -> str:
    return '"{}"'.format(value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\""))
