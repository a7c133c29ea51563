"""Picks, from the work that a cluster has or had, what still waits."""

from collections.abc import Sequence
from typing import Any

from gangyard.manifests import Document, Json
from gangyard.manifests.jobs import JOB_KINDS
from gangyard.manifests.kinds import kind_of
from gangyard.manifests.objects import SUBMITTED_KINDS
from gangyard.manifests.paths import read

_SETTLED = ("QuotaReserved", "Finished")
ENDED = ("Complete", "Completed", "Succeeded", "Failed")


def without_settled_work(documents: Sequence[Document]) -> list[Document]:
    """A job stands for its Workload. What has no uid was never in a cluster, and stays."""
    work = {
        uid: each.body
        for each in documents
        if kind_id(each.body) in SUBMITTED_KINDS and (uid := _uid(each.body))
    }
    dropped = {uid for uid, body in work.items() if _is_settled(body)}
    for uid, body in work.items():
        if kind_id(body) == "Workload":
            owners = {str(each.get("uid")) for each in owners_of(body)} & work.keys()
            if _is_settled(body):
                dropped |= owners
            elif any(not _is_settled(work[each]) for each in owners):
                dropped.add(uid)
    return [each for each in documents if _uid(each.body) not in dropped]


def _is_settled(body: Json) -> bool:
    kind = kind_id(body)
    if kind == "Workload":
        return holds_any(body, _SETTLED)
    if any(kind_id(owner) in JOB_KINDS for owner in owners_of(body)):
        return True  # It is a part of that job.
    if kind == "Pod":
        return bool(read(body, ("spec", "nodeName")))
    if kind == "VolcanoJob":
        return read(body, ("status", "state", "phase")) not in (None, "", "Pending")
    return holds_any(body, ENDED)


def kind_id(body: Json) -> str:
    kind = kind_of(str(body.get("apiVersion")), str(body.get("kind")))
    return kind.id if kind else ""


def _uid(body: Json) -> str:
    return str(read(body, ("metadata", "uid")) or "")


def owners_of(body: Json) -> list[Json]:
    return _mappings(read(body, ("metadata", "ownerReferences")))


def holds_any(body: Json, types: Sequence[str]) -> bool:
    conditions = _mappings(read(body, ("status", "conditions")))
    return any(each.get("type") in types and each.get("status") == "True" for each in conditions)


def _mappings(value: Any) -> list[Json]:
    """Files have not been validated yet."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
