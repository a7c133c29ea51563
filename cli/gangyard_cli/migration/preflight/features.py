"""Features in use that Gangyard lacks, or carries out otherwise than the peers do."""

from collections import defaultdict
from collections.abc import Iterator

from gangyard.manifests import Json, Kind
from gangyard.manifests.jobs import JOB_KINDS
from gangyard.manifests.kinds import KUEUE_GROUP, V1BETA2, group_of
from gangyard.manifests.paths import read
from gangyard.manifests.pod_owners import POD_OWNER_SHAPES
from gangyard.manifests.versions import convert
from gangyard.manifests.volcano.job.shapes import Event
from gangyard.model.settings import Settings
from gangyard_cli.lint.waiting import kind_id, owners_of
from gangyard_cli.migration.bodies import labels_of
from gangyard_cli.migration.preflight.findings import BLOCKS, WARNS, Finding, Rule, about
from gangyard_cli.migration.preflight.snapshot import Snapshot
from gangyard_cli.migration.preflight.work import Work, has_ended

_PROVISIONING = f"{KUEUE_GROUP}/provisioning-request"
_MULTI_KUEUE_ORIGIN = f"{KUEUE_GROUP}/multikueue-origin"
_OVERSUBSCRIBED = "volcano.sh/oversubscription"

VOLCANO_CRON_JOB = Kind("CronJob", "batch.volcano.sh/v1alpha1", "cronjobs", alias="VolcanoCronJob")
JOB_FLOW = Kind("JobFlow", "flow.volcano.sh/v1alpha1", "jobflows")
NODE_SHARD = Kind("NodeShard", "shard.volcano.sh/v1alpha1", "nodeshards")
COLOCATION = Kind(
    "ColocationConfiguration", "config.volcano.sh/v1alpha1", "colocationconfigurations"
)


def check_kueue_features(snapshot: Snapshot, work: Work, settings: Settings) -> Iterator[Finding]:
    yield from _orphaned_checks(snapshot)
    yield from about(
        (each for each in work.workloads if _MULTI_KUEUE_ORIGIN in labels_of(each)),
        BLOCKS,
        Rule.UNSUPPORTED_FEATURE,
        "this is a worker cluster of MultiKueue, which Gangyard can't be",
        "take it out of the manager's MultiKueueConfig, and let these end",
    )
    yield from _unknown_owners(work, settings)
    classes = snapshot.objects["WorkloadPriorityClass"]
    yield from about(
        (each for each in classes if each["metadata"]["name"] == "default"),
        WARNS,
        Rule.CHANGED_MEANING,
        "Gangyard gives this class to jobs that name none, whatever their pods' PriorityClass, and "
        "Kueue does so only with WorkloadPriorityClassDefaulting, which is off before 0.20",
        "if it is not meant as the default, give it another name",
    )


def _orphaned_checks(snapshot: Snapshot) -> Iterator[Finding]:
    path = ("spec", "admissionChecksStrategy", "admissionChecks")
    used = {
        rule["name"]
        for queue in snapshot.objects["ClusterQueue"]
        for rule in read(convert(queue, V1BETA2), path) or ()
    }
    orphans = defaultdict(list)
    for check in snapshot.objects["AdmissionCheck"]:
        controller = read(check, ("spec", "controllerName")) or ""
        is_kueues = controller.startswith(f"{KUEUE_GROUP}/") and controller != _PROVISIONING
        if is_kueues and check["metadata"]["name"] in used:
            orphans[controller].append(check)
    for controller, checks in orphans.items():
        yield from about(
            checks,
            BLOCKS,
            Rule.UNSUPPORTED_FEATURE,
            f"Gangyard lacks Kueue's controller {controller}, so nobody would answer these checks",
            "take them out of the ClusterQueues, or keep Kueue in this cluster",
        )


def _unknown_owners(work: Work, settings: Settings) -> Iterator[Finding]:
    described = {(group_of(each.api_version), each.kind) for each in settings.job_kinds}
    by_kind = defaultdict(list)
    for workload in work.workloads:
        for owner in owners_of(workload):
            kind = group_of(owner["apiVersion"]), owner["kind"]
            is_known = kind_id(owner) in (*JOB_KINDS, *POD_OWNER_SHAPES) or kind in described
            if owner.get("controller") and not is_known:
                by_kind[kind].append(workload)
    for (group, name), workloads in sorted(by_kind.items()):
        yield from about(
            workloads,
            BLOCKS,
            Rule.UNSUPPORTED_INTEGRATION,
            f"Gangyard has no integration for {name} of {group or 'v1'}, so it would neither hold "
            "such a job nor place its pods",
            "describe the kind under jobKinds and give that file with --config, or queue its pods",
        )


async def check_volcano_features(snapshot: Snapshot) -> list[Finding]:
    cron_jobs, flows = await snapshot.listed(VOLCANO_CRON_JOB), await snapshot.listed(JOB_FLOW)
    over = ("Succeed", "Failed")
    lacking = (
        (
            [each for each in cron_jobs if not read(each, ("spec", "suspend"))],
            BLOCKS,
            "Gangyard does not run Volcano's CronJobs, so these would start no more jobs",
            "have a batch/v1 CronJob create the job, and suspend or delete these",
        ),
        (
            [each for each in flows if read(each, ("status", "state", "phase")) not in over],
            BLOCKS,
            "Gangyard does not run JobFlows, so these would not get past their present jobs",
            "let them end, and move them to a workflow engine that creates Volcano Jobs",
        ),
        (
            await snapshot.listed(NODE_SHARD),
            WARNS,
            "Gangyard knows no shards, and would use all nodes",
            "taint the nodes that it must keep off",
        ),
        (
            await snapshot.listed(COLOCATION),
            WARNS,
            "Gangyard does not apply ColocationConfigurations, so new pods would lack their limits",
            "put the annotation volcano.sh/colocation-config on the pods yourself",
        ),
        (
            [e for e in snapshot.objects["Node"] if labels_of(e).get(_OVERSUBSCRIBED) == "true"],
            WARNS,
            "Gangyard hands out no more than a node's allocatable resources, and these are "
            "oversubscribed by Volcano's agent",
            "expect fewer offline pods on them",
        ),
        (
            snapshot.objects["CoschedulingPodGroup"],
            WARNS,
            "Gangyard, and no longer the coscheduling plugin, would place these groups' new pods",
            "let the pods that wait for that plugin start first",
        ),
    )
    findings = [
        finding
        for bodies, blocks, cause, fix in lacking
        for finding in about(bodies, blocks, Rule.UNSUPPORTED_FEATURE, cause, fix)
    ]
    return [*findings, *_dormant_in_volcano(snapshot)]


def _dormant_in_volcano(snapshot: Snapshot) -> Iterator[Finding]:
    yield from about(
        (e for e in snapshot.objects["Queue"] if read(e, ("spec", "dequeueStrategy")) == "fifo"),
        WARNS,
        Rule.CHANGED_MEANING,
        "Volcano 1.15 does not read dequeueStrategy, and in Gangyard nothing passes the first job "
        "of a fifo queue",
        "to let others pass, set it to traverse",
    )
    yield from about(
        filter(_awaits_update, snapshot.objects["VolcanoJob"]),
        WARNS,
        Rule.CHANGED_MEANING,
        "Volcano 1.15 never raises JobUpdated, and Gangyard does when a job's spec is edited",
        "take the event out of the policies, unless an edit is to set them off",
    )


def _awaits_update(job: Json) -> bool:
    spec = job.get("spec", {})
    parts = (spec, *(spec.get("tasks") or ()))
    policies = (each for part in parts for each in part.get("policies") or ())
    return not has_ended(job) and any(
        Event.JOB_UPDATED in (each.get("event"), *(each.get("events") or ())) for each in policies
    )
