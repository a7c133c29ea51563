"""Joins an installed CRD's versions with ours, so that nothing that is stored is lost.

The API server drops a field that its schema lacks from every object that it reads.
"""

from gangyard.kube.crds.schema import Schema
from gangyard.kube.objects import Json

_OPEN = "x-kubernetes-preserve-unknown-fields"


def widened_versions(installed: Json, ours: list[Json]) -> list[Json]:
    """Ours, with the fields that only the installed ones have, and the other stored versions."""
    earlier = {each["name"]: each for each in installed["spec"]["versions"]}
    versions = [_widened_version(earlier.pop(each["name"], None), each) for each in ours]
    stored = installed.get("status", {}).get("storedVersions") or ()
    return versions + [earlier[name] | {"storage": False} for name in earlier if name in stored]


def _widened_version(earlier: Json | None, ours: Json) -> Json:
    if earlier is None:
        return ours
    schema = _widened(earlier["schema"]["openAPIV3Schema"], ours["schema"]["openAPIV3Schema"])
    return ours | {"schema": {"openAPIV3Schema": schema}}


def _widened(earlier: Schema, ours: Schema) -> Schema:
    if earlier.get("type") != ours.get("type"):
        return ours
    wide = dict(ours)
    if earlier.get(_OPEN):
        wide[_OPEN] = True
    if "properties" in earlier and "properties" in ours:
        fields = earlier["properties"]
        wide["properties"] = fields | {
            name: _widened(fields[name], each) if name in fields else each
            for name, each in ours["properties"].items()
        }
    for inner in ("items", "additionalProperties"):
        if isinstance(earlier.get(inner), dict) and inner in ours:
            wide[inner] = _widened(earlier[inner], ours[inner])
    return wide
