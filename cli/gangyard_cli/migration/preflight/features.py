"""Features in use that only the peers' own controllers carry out."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from gangyard.manifests import Json, Kind
from gangyard.manifests.jobs import JOB_KINDS
from gangyard.manifests.kinds import KUEUE_GROUP, V1BETA2, group_of
from gangyard.manifests.paths import read
from gangyard.manifests.pod_owners import POD_OWNER_SHAPES
from gangyard.manifests.versions import convert
from gangyard.manifests.volcano.pod_groups import group_named
from gangyard.model.settings import Settings
from gangyard_cli.lint.waiting import ENDED, holds_any, kind_id, owners_of
from gangyard_cli.migration.preflight.findings import BLOCKS, WARNS, Finding, Rule, about
from gangyard_cli.migration.preflight.snapshot import Snapshot, annotations_of, has_gate, labels_of
from gangyard_cli.migration.preflight.work import Work, is_bound, uid_of

_PROVISIONING = f"{KUEUE_GROUP}/provisioning-request"
_MULTI_KUEUE_ORIGIN = f"{KUEUE_GROUP}/multikueue-origin"
_ELASTIC_GATE = f"{KUEUE_GROUP}/elastic-job"
_SLICE_NAME = f"{KUEUE_GROUP}/workload-slice-name"
_OVERSUBSCRIBED = "volcano.sh/oversubscription"
_SUSPEND_FIELDS = (("spec", "suspend"), ("spec", "runPolicy", "suspend"))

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
    yield from about(
        filter(_is_slice, work.workloads),
        BLOCKS,
        Rule.UNSUPPORTED_FEATURE,
        f"Kueue runs these as workload slices, and only Kueue lifts the gate {_ELASTIC_GATE} from "
        "their jobs' pods",
        "let them end, or submit them again afterwards: Gangyard resizes a job without slices",
    )
    yield from _unknown_owners(work, settings)
    yield from _unqueued_jobs(snapshot)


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


def _is_slice(workload: Json) -> bool:
    templates = (each.get("template", {}) for each in read(workload, ("spec", "podSets")) or ())
    return _SLICE_NAME in annotations_of(workload) or any(
        has_gate(each, _ELASTIC_GATE) for each in templates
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


def _unqueued_jobs(snapshot: Snapshot) -> Iterator[Finding]:
    """The label did nothing while Kueue's integration was off, or the namespace unmanaged."""
    if not snapshot.saw("Workload"):
        return
    queued = {owner["uid"] for each in snapshot.objects["Workload"] for owner in owners_of(each)}
    yield from about(
        (
            job
            for kind in JOB_KINDS.keys() - {"VolcanoJob"}
            for job in snapshot.objects[kind]
            if uid_of(job) not in queued and _runs_by_itself(job)
        ),
        BLOCKS,
        Rule.UNQUEUED_WORK,
        "these have the queue label but run without a Workload, so Gangyard would stop them and "
        "queue them",
        "take the label off, or let them end",
    )


def _runs_by_itself(job: Json) -> bool:
    """The operators of other jobs, and of RayServices, copy the label to their children."""
    is_child = any(group_of(each["apiVersion"]) not in ("", "batch") for each in owners_of(job))
    has_ended = holds_any(job, ENDED) or read(job, ("status", "jobDeploymentStatus")) in ENDED
    return not (is_child or has_ended or any(read(job, each) for each in _SUSPEND_FIELDS))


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
    return [
        finding
        for bodies, blocks, cause, fix in lacking
        for finding in about(bodies, blocks, Rule.UNSUPPORTED_FEATURE, cause, fix)
    ]


def check_partial_gangs(snapshot: Snapshot, work: Work) -> Iterator[Finding]:
    bound = Counter(
        (pod["metadata"]["namespace"], group_named(labels_of(pod), annotations_of(pod))[1])
        for pod in filter(is_bound, snapshot.volcano_pods)
    )
    yield from about(
        (
            group
            for key, group in work.pod_groups.items()
            if bound[key]
            and bound[key] + _succeeded(group) < (read(group, ("spec", "minMember")) or 1)
        ),
        WARNS,
        Rule.PARTIAL_GANG,
        "fewer than minMember pods of these have nodes, and Gangyard requeues a gang that it can't "
        "complete within repairTimeout",
        "wait until they are whole, or have ended",
    )


def _succeeded(group: Json) -> int:
    return read(group, ("status", "succeeded")) or 0
