"""Work in a state in which its adoption deserves a look."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from gangyard.kube.labels import ADMISSION_GATE, ELASTIC_GATE, HELD_LABEL
from gangyard.kube.objects import UNFINISHED
from gangyard.manifests import KINDS, Json
from gangyard.manifests.jobs import JOB_KINDS
from gangyard.manifests.kinds import KUEUE_GROUP, group_of
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.manifests.paths import read
from gangyard.manifests.serving import PARENT_ANNOTATION
from gangyard.manifests.volcano.pod_groups import group_named
from gangyard.model.settings import Settings
from gangyard.model.wording import duration
from gangyard_cli.lint.waiting import ENDED, holds_any, kind_id, owners_of
from gangyard_cli.migration.bodies import annotations_of, has_gate, labels_of, uid_of
from gangyard_cli.migration.preflight.findings import BLOCKS, WARNS, Finding, Rule, about
from gangyard_cli.migration.preflight.snapshot import Snapshot
from gangyard_cli.migration.preflight.work import Work, holds_quota, is_bound, minimum_of

_SLICE_NAME = f"{KUEUE_GROUP}/workload-slice-name"
_POD_TEMPLATES = {
    "Deployment": ("spec", "template"),
    "StatefulSet": ("spec", "template"),
    "LeaderWorkerSet": ("spec", "leaderWorkerTemplate", "workerTemplate"),
}
_SUSPEND_FIELDS = (("spec", "suspend"), ("spec", "runPolicy", "suspend"))


async def check_adoption(snapshot: Snapshot, work: Work, settings: Settings) -> list[Finding]:
    unmarked = await snapshot.listed(
        KINDS["Pod"], labelSelector=f"!{HELD_LABEL}", fieldSelector="spec.nodeName="
    )
    return [
        *about(
            (each for each in unmarked if has_gate(each, ADMISSION_GATE)),
            BLOCKS,
            Rule.UNQUEUED_WORK,
            f"these have Kueue's gate but not its label {HELD_LABEL}, so Gangyard would never see "
            "them",
            "let Kueue run until it has labelled them, or delete them",
        ),
        *about(
            (each for each in work.workloads if holds_quota(each) and _is_slice(each)),
            WARNS,
            Rule.UNSUPPORTED_FEATURE,
            "these run as workload slices, and could not grow until they are queued again",
            "scale them up first, or suspend and resume them afterwards",
        ),
        *await _unqueued_work(snapshot),
        *_unready_jobs(work, settings),
        *_partial_gangs(snapshot, work),
        *_expired_workloads(snapshot, settings),
    ]


def _is_slice(workload: Json) -> bool:
    templates = (each.get("template", {}) for each in read(workload, ("spec", "podSets")) or ())
    return _SLICE_NAME in annotations_of(workload) or any(
        has_gate(each, ELASTIC_GATE) for each in templates
    )


async def _unqueued_work(snapshot: Snapshot) -> Iterator[Finding]:
    """The label did nothing while Kueue's integration was off, or the namespace unmanaged."""
    if not snapshot.saw("Workload"):
        return iter(())
    queued = {owner["uid"] for each in snapshot.objects["Workload"] for owner in owners_of(each)}
    jobs = (job for kind in JOB_KINDS.keys() - {"VolcanoJob"} for job in snapshot.objects[kind])
    unqueued = [job for job in jobs if uid_of(job) not in queued and _runs_by_itself(job)]
    for kind, template in _POD_TEMPLATES.items():
        # Kueue's webhook marks the template of each that it manages.
        unqueued += (
            each
            for each in await snapshot.listed(KINDS[kind], labelSelector=QUEUE_LABEL)
            if PARENT_ANNOTATION not in annotations_of(read(each, template) or {})
        )
    unqueued += (
        pod
        for pod in await snapshot.listed(
            KINDS["Pod"], labelSelector=f"{QUEUE_LABEL},!{HELD_LABEL}", fieldSelector=UNFINISHED
        )
        if not has_gate(pod, ADMISSION_GATE)
        and not any(kind_id(e) in JOB_KINDS or e["uid"] in queued for e in owners_of(pod))
    )
    return about(
        unqueued,
        WARNS,
        Rule.UNQUEUED_WORK,
        "these have the queue label but run without a Workload, so no quota is charged for them; "
        "Gangyard would queue the next ones",
        "take the label off those that are not to be queued",
    )


def _runs_by_itself(job: Json) -> bool:
    """The operators of other jobs, and of RayServices, copy the label to their children."""
    is_child = any(group_of(each["apiVersion"]) not in ("", "batch") for each in owners_of(job))
    has_ended = holds_any(job, ENDED) or read(job, ("status", "jobDeploymentStatus")) in ENDED
    return not (is_child or has_ended or any(read(job, each) for each in _SUSPEND_FIELDS))


def _unready_jobs(work: Work, settings: Settings) -> Iterator[Finding]:
    if settings.readiness:
        yield from about(
            (w for w in work.workloads if holds_quota(w) and _since(w, "PodsReady", "False")),
            WARNS,
            Rule.PARTIAL_GANG,
            "these are admitted but not ready, and would be requeued if they still aren't "
            f"{duration(settings.readiness.timeout_ms)} after the takeover",
            "find out what their pods wait for",
        )


def _partial_gangs(snapshot: Snapshot, work: Work) -> Iterator[Finding]:
    bound = Counter(
        (pod["metadata"]["namespace"], group_named(labels_of(pod), annotations_of(pod))[1])
        for pod in filter(is_bound, snapshot.volcano_pods)
    )
    yield from about(
        (
            group
            for key, group in work.pod_groups.items()
            if bound[key] and bound[key] + _succeeded(group) < minimum_of(group)
        ),
        WARNS,
        Rule.PARTIAL_GANG,
        "fewer than minMember pods of these have nodes, and Gangyard requeues a gang that it can't "
        "complete within repairTimeout",
        "wait until they are whole, or have ended",
    )


def _succeeded(group: Json) -> int:
    return read(group, ("status", "succeeded")) or 0


def _expired_workloads(snapshot: Snapshot, settings: Settings) -> Iterator[Finding]:
    """They show that somebody keeps them, as Kueue does for ever by default."""
    now, kept = datetime.now(UTC), timedelta(milliseconds=settings.finished_retention_ms)
    return about(
        (
            each
            for each in snapshot.objects["Workload"]
            if (end := _since(each, "Finished", "True")) and now - end > kept
        ),
        WARNS,
        Rule.PEER_CONFIGURATION,
        f"Gangyard keeps finished Workloads for {duration(settings.finished_retention_ms)}, and "
        "the peer has kept these longer",
        "to keep them, raise objectRetentionPolicies.workloads.afterFinished in --config",
    )


def _since(workload: Json, condition: str, status: str) -> datetime | None:
    for each in read(workload, ("status", "conditions")) or ():
        if (each["type"], each["status"]) == (condition, status):
            return datetime.fromisoformat(each["lastTransitionTime"])
    return None
