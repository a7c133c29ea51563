"""Reads `jobKinds`: the kinds of job that a Configuration describes."""

import re
from typing import Any

from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.kinds import kind_of
from gangyard.manifests.names import KEY, NAME, SHORT_NAME
from gangyard.manifests.paths import Path, parse_path
from gangyard.manifests.shapes import Count, Shape
from gangyard.model.job_kinds import JobDescription, PodSetDescription, Sign

_PATH = re.compile(r"\.?[\w-]+(\.[\w-]+|\[[0-9]{1,9}\])*", re.ASCII)
_KIND = re.compile(r"[A-Z][A-Za-z0-9]{0,62}")


class _PodSet(Shape):
    template: str
    name: str = ""
    for_each: str = ""
    name_field: str = ""
    count_field: str = ""
    count: Count = 1
    min_count_field: str = ""
    rank_label: str = ""


class _Sign(Shape):
    condition: str = ""
    field: str = ""
    value: Any = None


class JobKindShape(Shape):
    api_version: str
    kind: str
    plural: str
    suspend: str
    pod_sets: list[_PodSet]
    succeeded: list[_Sign] = []
    failed: list[_Sign] = []
    ready: list[_Sign] = []
    job_name_label: str = ""


def as_text(value: object) -> str:
    """A field's value, as a `Sign` has it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def read_job_kinds(shapes: list[JobKindShape], findings: Findings) -> tuple[JobDescription, ...]:
    kinds: dict[str, JobDescription] = {}
    for index, shape in enumerate(shapes):
        if shape.kind in kinds:
            findings.error(f"jobKinds[{index}].kind", f"{shape.kind} is described twice")
        kinds[shape.kind] = _read_kind(shape, f"jobKinds[{index}]", findings)
    return tuple(kinds.values())


def _read_kind(shape: JobKindShape, field: str, findings: Findings) -> JobDescription:
    group, _, version = shape.api_version.partition("/")
    if not (NAME.pattern.fullmatch(group) and SHORT_NAME.pattern.fullmatch(version)):
        cause = f"{quoted(shape.api_version)} is not of the form GROUP/VERSION"
        findings.error(f"{field}.apiVersion", cause)
    if not _KIND.fullmatch(shape.kind):
        findings.error(
            f"{field}.kind", f"{quoted(shape.kind)} is no kind, such as SparkApplication"
        )
    elif kind_of(shape.api_version, shape.kind):
        findings.error(f"{field}.kind", f"{shape.kind} of {group} is built in")
    SHORT_NAME.check(shape.plural, f"{field}.plural", findings)
    if shape.job_name_label:
        KEY.check(shape.job_name_label, f"{field}.jobNameLabel", findings)
    suspend = _path(shape.suspend, f"{field}.suspend", findings, required=True)
    if any(isinstance(step, int) for step in suspend):
        findings.error(f"{field}.suspend", "can't be inside a list")
    if not shape.pod_sets:
        findings.error(f"{field}.podSets", "needs at least one entry")
    pod_sets = tuple(
        _read_pod_set(each, f"{field}.podSets[{index}]", findings)
        for index, each in enumerate(shape.pod_sets)
    )
    names = [each.name for each in pod_sets if not each.for_each]
    if len(set(names)) < len(names):
        findings.error(f"{field}.podSets", "each needs a name of its own")
    succeeded, failed, ready = (
        tuple(
            _read_sign(each, f"{field}.{state}[{index}]", findings)
            for index, each in enumerate(getattr(shape, state))
        )
        for state in ("succeeded", "failed", "ready")
    )
    if bool(succeeded) != bool(failed):
        missing = "failed" if succeeded else "succeeded"
        findings.warn(field, f"without `{missing}`, a job that has {missing} keeps its quota")
    return JobDescription(
        *(shape.api_version, shape.kind, shape.plural, suspend, pod_sets),
        *(succeeded, failed, ready, shape.job_name_label),
    )


def _read_pod_set(shape: _PodSet, field: str, findings: Findings) -> PodSetDescription:
    if shape.name:
        SHORT_NAME.check(shape.name, f"{field}.name", findings)
    if shape.rank_label:
        KEY.check(shape.rank_label, f"{field}.rankLabel", findings)
    for key, given, partner, needed in (
        ("nameField", shape.name_field, "forEach", shape.for_each),
        ("minCountField", shape.min_count_field, "countField", shape.count_field),
    ):
        if given and not needed:
            findings.error(f"{field}.{key}", f"needs {partner} beside it")
    return PodSetDescription(
        _path(shape.template, f"{field}.template", findings, required=True),
        shape.name or ("" if shape.for_each else "main"),
        _path(shape.for_each, f"{field}.forEach", findings),
        _path(shape.name_field, f"{field}.nameField", findings),
        _path(shape.count_field, f"{field}.countField", findings),
        shape.count,
        _path(shape.min_count_field, f"{field}.minCountField", findings),
        shape.rank_label,
    )


def _read_sign(shape: _Sign, field: str, findings: Findings) -> Sign:
    given = (bool(shape.condition), bool(shape.field), shape.value is not None)
    if given not in ((True, False, False), (False, True, True)):
        findings.error(field, "needs either a condition, or a field and its value")
    elif isinstance(shape.value, list | dict):
        findings.error(f"{field}.value", "must be one value; add an entry for each")
    value = "" if shape.value is None else as_text(shape.value)
    return Sign(shape.condition, _path(shape.field, f"{field}.field", findings), value)


def _path(text: str, field: str, findings: Findings, required: bool = False) -> Path:
    if (text or required) and not _PATH.fullmatch(text):
        hint = (
            "; for each entry of a list or mapping, use forEach"
            if re.search(r"\*|\[]", text)
            else ""
        )
        findings.error(field, f"{quoted(text)} is not a path such as spec.groups[0].template{hint}")
        return ()
    return parse_path(text)
