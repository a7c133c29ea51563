"""Changes to an object that can be taken back."""

import re
from collections.abc import Iterable
from typing import Any

from gangyard.manifests import Json
from gangyard.model.value import Value

Path = tuple[str | int, ...]


class Edit(Value, frozen=True):
    """None stands for an absent field. This is a stored format: see jobs/mark.py."""

    path: Path
    before: Any = None
    after: Any = None


def parse_path(field: str) -> Path:
    """From a spelling such as `spec.replicatedJobs[0].template`."""
    return tuple(
        int(step) if step.isdecimal() else step for step in re.findall(r"[^.\[\]]+", field)
    )


def read(body: Any, path: Path) -> Any:
    for step in path:
        if isinstance(step, int):
            body = body[step] if isinstance(body, list) and 0 <= step < len(body) else None
        else:
            body = body.get(step) if isinstance(body, dict) else None
    return body


def written(body: Any, path: Path, value: Any) -> Any:
    """A copy that shares its unchanged parts with `body`."""
    if not path:
        return value
    step, inner = path[0], written(read(body, path[:1]), path[1:], value)
    if isinstance(step, int):
        return [*body[:step], inner, *body[step + 1 :]]
    others = {key: each for key, each in (body or {}).items() if key != step}
    return others if inner is None else others | {step: inner}


def edits_for(body: Json, values: dict[Path, Any]) -> list[Edit]:
    edits = (Edit(path, read(body, path), value) for path, value in values.items())
    return [edit for edit in edits if edit.before != edit.after]


def edited(body: Json, edits: Iterable[Edit]) -> Json:
    for edit in edits:
        body = written(body, edit.path, edit.after)
    return body


def undone(body: Json, edits: Iterable[Edit]) -> Json:
    """A field that someone has changed since keeps their value."""
    for edit in edits:
        if read(body, edit.path) == edit.after:
            body = written(body, edit.path, edit.before)
    return body
