"""Places inside a JSON object."""

import re
from functools import lru_cache
from typing import Any

Path = tuple[str | int, ...]


def parse_path(field: str) -> Path:
    """From a spelling such as `spec.replicatedJobs[0].template`."""
    return tuple(
        int(step) if step.isdecimal() else step for step in re.findall(r"[^.\[\]]+", field)
    )


@lru_cache(maxsize=1024)
def spell_path(path: Path) -> str:
    steps = (f".{s}" if isinstance(s, str) and "." not in s else f"[{s}]" for s in path)
    return "".join(steps).removeprefix(".")


def read(body: Any, path: Path) -> Any:
    for step in path:
        if isinstance(step, int):
            body = body[step] if isinstance(body, list) and 0 <= step < len(body) else None
        else:
            body = body.get(step) if isinstance(body, dict) else None
    return body


def written(body: Any, path: Path, value: Any) -> Any:
    """A copy that shares its unchanged parts with `body`. None removes the field."""
    if not path:
        return value
    step, inner = path[0], written(read(body, path[:1]), path[1:], value)
    if isinstance(step, int):
        return [*body[:step], inner, *body[step + 1 :]]
    copy = {**(body or {})}
    copy.pop(step, None)
    if inner is not None:
        copy[step] = inner
    return copy
