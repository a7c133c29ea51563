"""Converts Kueue's kinds between v1beta1 and v1beta2. What the target lacks is dropped."""

from collections.abc import Callable
from typing import Any

from gangyard.errors import InvalidInputError
from gangyard.manifests.assignments import pack, unpack
from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.kinds import KUEUE_GROUP, V1BETA1, V1BETA2, Json

CLASS_GROUPS = {"WorkloadPriorityClass": KUEUE_GROUP, "PriorityClass": "scheduling.k8s.io"}
_CLASS_SOURCES = {kind: f"{group}/{kind.lower()}" for kind, group in CLASS_GROUPS.items()}

# Changes, in place, a copy of one mapping.
_Edit = Callable[[Json], None]


def class_ref(kind: str, name: str) -> Json:
    return {"group": CLASS_GROUPS[kind], "kind": kind, "name": name}


def _rename(old: str, new: str) -> _Edit:
    def edit(fields: Json) -> None:
        if old in fields:
            fields[new] = fields.pop(old)

    return edit


def _drop(name: str) -> _Edit:
    def edit(fields: Json) -> None:
        fields.pop(name, None)

    return edit


def _checks_to_strategy(spec: Json) -> None:
    if names := spec.pop("admissionChecks", None):
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": name} for name in names]}
    elif not (spec.get("admissionChecksStrategy") or {}).get("admissionChecks"):
        spec.pop("admissionChecksStrategy", None)  # v1beta2 has no empty strategy.


def _replace_aliases(fungibility: Json) -> None:
    for name, alias in (("whenCanBorrow", "Borrow"), ("whenCanPreempt", "Preempt")):
        if fungibility.get(name) == alias:
            fungibility[name] = "MayStopSearch"


def _class_to_ref(spec: Json) -> None:
    name, source = spec.pop("priorityClassName", ""), spec.pop("priorityClassSource", "")
    for kind, known in _CLASS_SOURCES.items():
        if name and source == known:
            spec["priorityClassRef"] = class_ref(kind, name)


def _ref_to_class(spec: Json) -> None:
    if ref := spec.pop("priorityClassRef", None):
        spec["priorityClassName"] = ref["name"]
        spec["priorityClassSource"] = _CLASS_SOURCES[ref["kind"]]


def _domains_to_slices(assignment: Json) -> None:
    assignment["slices"] = pack(unpack(assignment))
    assignment.pop("domains", None)


def _slices_to_domains(assignment: Json) -> None:
    assignment["domains"] = [
        {"values": list(values), "count": pods} for values, pods in unpack(assignment)
    ]
    assignment.pop("slices", None)


_ASSIGNMENT = "status.admission.podSetAssignments.topologyAssignment"
_RUN_TIME = ("accumulatedPastExexcutionTimeSeconds", "accumulatedPastExecutionTimeSeconds")  # sic

# By target version and kind: where to edit, and how. A path passes through lists.
_EDITS: dict[tuple[str, str], list[tuple[str, _Edit]]] = {
    (V1BETA2, "ClusterQueue"): [
        ("spec", _rename("cohort", "cohortName")),
        ("spec", _checks_to_strategy),
        ("spec.flavorFungibility", _replace_aliases),
        ("status", _drop("pendingWorkloadsStatus")),
        ("status.fairSharing", _drop("admissionFairSharingStatus")),
    ],
    (V1BETA1, "ClusterQueue"): [
        ("spec", _rename("cohortName", "cohort")),
        ("spec", _drop("concurrentAdmissionPolicy")),
    ],
    (V1BETA2, "Cohort"): [("status.fairSharing", _drop("admissionFairSharingStatus"))],
    (V1BETA2, "LocalQueue"): [
        ("status", _rename("flavorUsage", "flavorsUsage")),
        ("status", _drop("flavors")),
    ],
    (V1BETA1, "LocalQueue"): [("status", _rename("flavorsUsage", "flavorUsage"))],
    (V1BETA2, "AdmissionCheck"): [("spec", _drop("retryDelayMinutes"))],
    (V1BETA2, "Workload"): [
        ("spec", _class_to_ref),
        ("status", _rename(*_RUN_TIME)),
        (_ASSIGNMENT, _domains_to_slices),
    ],
    (V1BETA1, "Workload"): [
        ("spec", _ref_to_class),
        ("spec", _drop("preemptionGates")),
        ("spec.podSets.topologyRequest", _drop("podsetSliceRequiredTopologyConstraints")),
        ("status", _drop("preemptionGates")),
        ("status", _rename(*reversed(_RUN_TIME))),
        (_ASSIGNMENT, _slices_to_domains),
    ],
}


def convert(body: Json, api_version: str) -> Json:
    """The object in the other version. It shares its unchanged parts with `body`."""
    source, kind = body.get("apiVersion"), str(body.get("kind"))
    if source == api_version:
        return body
    if (source, api_version) not in ((V1BETA1, V1BETA2), (V1BETA2, V1BETA1)):
        raise InvalidInputError(f"can't convert from {quoted(source)} to {quoted(api_version)}")
    converted = body | {"apiVersion": api_version}
    for path, edit in _EDITS.get((api_version, kind), ()):
        try:
            converted = _edited(converted, path.split("."), edit)
        except (AttributeError, KeyError, TypeError):
            raise InvalidInputError(f"{path}: is not valid for a {kind} of {source}") from None
    return converted


def _edited(value: Any, path: list[str], edit: _Edit) -> Any:
    if isinstance(value, list):
        return [_edited(item, path, edit) for item in value]
    if not path:
        value = value.copy()
        edit(value)
    elif value.get(path[0]) is not None:
        value = value | {path[0]: _edited(value[path[0]], path[1:], edit)}
    return value


def upgrade(body: Json, findings: Findings) -> Json:
    """A well-formed v1beta1 object as v1beta2, for which `findings` keeps the user's spelling."""
    spec = body.get("spec", {})
    findings.respell(r"spec\.cohortName", "spec.cohort")
    findings.respell(r"spec\.priorityClassRef\.name", "spec.priorityClassName")
    if spec.get("admissionChecks"):
        findings.respell(
            r"spec\.admissionChecksStrategy\.(admissionChecks(\[\d+\])?).*", r"spec.\1"
        )
        if spec.get("admissionChecksStrategy"):
            findings.warn("spec.admissionChecksStrategy", "is ignored beside admissionChecks")
    if spec.get("priorityClassName") and not spec.get("priorityClassSource"):
        report = findings.warn if "priority" in spec else findings.broken_rule
        report(
            "spec.priorityClassName",
            f"has no effect without priorityClassSource: {' or '.join(_CLASS_SOURCES.values())}",
        )
    if body["kind"] != "AdmissionCheck":  # No other status is translated.
        body = {key: value for key, value in body.items() if key != "status"}
    return convert(body, V1BETA2)
