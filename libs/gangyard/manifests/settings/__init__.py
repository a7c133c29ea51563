"""Reads `--config`: Kueue's configuration, Volcano's and Gangyard's, or several in one file."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gangyard.manifests.documents import Document, inside_config_map, parse
from gangyard.manifests.files import read_files
from gangyard.manifests.findings import Findings, ManifestError, Rigour, sentence
from gangyard.manifests.kinds import Json, group_of
from gangyard.manifests.settings.kafka import check_kafka_blanks
from gangyard.manifests.settings.kueue import NO_EFFECT, KueueShape, KueueV1beta1Shape, read_kueue
from gangyard.manifests.settings.own import GangyardShape, read_gangyard
from gangyard.manifests.settings.volcano import (
    CONFIG_KEY,
    SchedulerShape,
    is_scheduler_configuration,
    read_scheduler,
)
from gangyard.manifests.shapes import conform, shaped, unread_fields
from gangyard.model.settings import Settings

_SHAPES: dict[str, type[KueueShape | GangyardShape | SchedulerShape]] = {
    "config.kueue.x-k8s.io/v1beta2": KueueShape,
    "config.kueue.x-k8s.io/v1beta1": KueueV1beta1Shape,
    "gangyard.dev/v1": GangyardShape,
}
_KUEUE_KEY = "controller_manager_config.yaml"  # In the ConfigMap kueue-manager-config.
_EXPECTED = (
    f"must be Configuration, with one of the apiVersions {', '.join(_SHAPES)}, or this must be "
    f"Volcano's scheduler configuration, alone or as the {CONFIG_KEY} of a "
    "ConfigMap"
)


def is_configuration(body: Json) -> bool:
    return body.get("kind") == "Configuration" and str(body.get("apiVersion")) in _SHAPES


def read_settings(path: Path, scheduling: bool = True) -> tuple[Settings, list[str]]:
    """The settings, and a line for each given one that has no effect.

    A process that does no `scheduling` gets no such lines about the peers' settings.
    """
    settings, readings = examine_settings(path, scheduling)
    return settings, notes_or_raise(readings)


def notes_or_raise(readings: Iterable[tuple[Document, Findings]]) -> list[str]:
    errors, notes = [], []
    for document, findings in readings:
        errors += [sentence(document.locate(each.field), *each) for each in findings.errors]
        notes += [sentence(document.locate(each.field), *each) for each in findings.warnings]
    if errors:
        raise ManifestError(errors, notes)
    return notes


def examine_settings(
    path: Path, scheduling: bool = True
) -> tuple[Settings, list[tuple[Document, Findings]]]:
    """The settings count only if no document has errors."""
    return examine_documents(_documents(path), path.absolute().parent, scheduling)


def examine_documents(
    documents: Iterable[Document], folder: Path, scheduling: bool = True
) -> tuple[Settings, list[tuple[Document, Findings]]]:
    """Relative paths in them start at `folder`."""
    changes: dict[str, Any] = {}
    readings = []
    groups = set()
    for document in documents:
        findings, body = Findings(Rigour.FILE), document.body
        if not (group := _group(body)):
            findings.error("kind", _EXPECTED)
        elif group in groups:
            findings.error("apiVersion", f"there is already a Configuration of {group}")
        else:
            groups.add(group)
            changes |= _read(body, folder, scheduling, findings)
        readings.append((document, findings))
    return Settings(**changes), readings


def _documents(path: Path) -> Iterator[Document]:
    for document in parse(read_files([path])):
        inner = inside_config_map(document, CONFIG_KEY) or inside_config_map(document, _KUEUE_KEY)
        yield from inner or [document]


def peer_of(body: Json) -> str | None:
    """Whose configuration it is. None for Gangyard's own, and for anything else."""
    return {"config.kueue.x-k8s.io": "Kueue", "volcano.sh": "Volcano"}.get(_group(body))


def _group(body: Json) -> str:
    if is_scheduler_configuration(body):
        return "volcano.sh"
    return group_of(body["apiVersion"]) if is_configuration(body) else ""


def _read(body: Json, folder: Path, scheduling: bool, findings: Findings) -> dict[str, Any]:
    shape_type = _SHAPES[body["apiVersion"]] if "kind" in body else SchedulerShape
    if shape_type is GangyardShape:  # Before its nulls are dropped.
        check_kafka_blanks(body.get("kafka"), findings)
    body = conform(body, shape_type, findings)
    shape = shaped(body, shape_type, findings)
    if shape is None:
        return {}
    for field in unread_fields(body, shape_type):
        findings.warn(field, NO_EFFECT)
    if isinstance(shape, GangyardShape):
        return read_gangyard(shape, folder, findings)
    if isinstance(shape, SchedulerShape):
        changes = read_scheduler(shape, findings)
    else:
        changes = read_kueue(shape, findings)
    if not scheduling:
        findings.warnings.clear()
    return changes
