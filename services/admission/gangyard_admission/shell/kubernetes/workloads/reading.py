"""From a Workload object to the model."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from gangyard.errors import InvalidInputError
from gangyard.kube.conditions import MAX_MESSAGE, Conditions, milliseconds
from gangyard.manifests import Defaults, Json, translate_object
from gangyard.manifests.findings import Findings
from gangyard.manifests.metadata import VOLCANO_QUEUE_ANNOTATION
from gangyard.manifests.volcano.queue_names import read_queue_key
from gangyard.model.settings import Settings
from gangyard.model.workloads import (
    Adoption,
    Check,
    CheckState,
    DeactivationCause,
    Eviction,
    EvictionCause,
    Grant,
    Outcome,
    PodSet,
    PodSetGrant,
    PreemptionGround,
    Readiness,
    Result,
    State,
    Submission,
    WorkloadSpec,
    WorkloadStatus,
)
from gangyard.runtime.clock import now_ms
from gangyard_admission.shell.kubernetes.workloads.grants import (
    holds_quota,
    read_admission,
    with_nodes,
)
from gangyard_admission.shell.kubernetes.workloads.record import RECORD, Record, checksum, sizes_of
from gangyard_admission.shell.kubernetes.workloads.slots import with_slots
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload

_RESULTS = {result.value: result for result in Result} | dict.fromkeys(
    ("OutOfSync", "OwnerNotFound", "FailedToStart"), Result.FAILED
)
_CAUSES = {cause.value: cause for cause in EvictionCause}
_GROUNDS = {ground.value: ground for ground in PreemptionGround}
_DEACTIVATIONS = {f"DeactivatedDueTo{cause}": cause for cause in DeactivationCause}
_DEFAULT_SETTINGS = Settings()


def read_spec(body: Json, defaults: Defaults) -> WorkloadSpec:
    """A spec that can't be read gives one that never starts, and says why."""
    try:
        submission = translate_object(body, defaults)
    except InvalidInputError as error:
        given, metadata = body["spec"], body["metadata"]
        spelling = metadata.get("annotations", {}).get(VOLCANO_QUEUE_ANNOTATION, "")
        return WorkloadSpec(
            given.get("queueName", ""),
            pod_sets=(),
            shared_queue=read_queue_key(spelling, metadata["namespace"], "", Findings()),
            active=given.get("active", True),
            unsupported=tuple(str(error).splitlines()),
        )
    assert isinstance(submission, Submission)
    return submission.spec


def with_granted_health(
    stored: StoredWorkload, spec: WorkloadSpec, record: Record, defaults: Defaults
) -> WorkloadSpec:
    """A holder keeps the `healthyOnly` that it was placed under, until it is evicted."""
    if not any(each.tiling for each in spec.pod_sets) or record.asked == checksum(spec):
        return spec
    former = defaults.copy()
    former.tpu = replace(defaults.tpu, healthy_only=not defaults.tpu.healthy_only)
    granted = read_spec(stored.body(), former)
    return granted if record.asked == checksum(granted) else spec


def read_outcome(conditions: Conditions) -> Outcome | None:
    if not conditions.holds("Finished"):
        return None
    finished = conditions["Finished"]
    result = _RESULTS.get(finished["reason"], Result.SUCCEEDED)
    return Outcome(result, milliseconds(finished["lastTransitionTime"]), finished["message"])


def read_check(entry: Json) -> Check:
    state = CheckState(entry["state"])
    updates = entry.get("podSetUpdates", ()) if state is CheckState.READY else ()
    selectors: dict[str, dict[str, str]] = {}
    for update in updates:
        if update.get("nodeSelector"):
            selectors.setdefault(update["name"], {}).update(update["nodeSelector"])
    return Check(
        entry["name"],
        state,
        entry["message"],
        milliseconds(entry["lastTransitionTime"]),
        entry.get("requeueAfterSeconds", 0),
        entry.get("retryCount", 0),
        selectors,
    )


def new_answers(stored: StoredWorkload, known: Sequence[Check]) -> list[Check]:
    """What the checks' controllers have written since the object said `known`."""

    def said(check: Check) -> object:
        return check.state, check.message[:MAX_MESSAGE], check.node_selectors

    entries = stored.checks()
    pairs = ((read_check(entries[each.name]), each) for each in known if each.name in entries)
    return [answer for answer, before in pairs if said(answer) != said(before)]


def read_reclaimable(stored: StoredWorkload) -> dict[str, int]:
    return {each["name"]: each["count"] for each in stored.status.get("reclaimablePods", ())}


def recorded_status(stored: StoredWorkload, record: Record) -> WorkloadStatus:
    """As we last wrote it, whatever others have written since. Raises InvalidInputError."""
    status = record.status
    needs = {
        State.EVICTING: status.eviction,
        State.FINISHED: status.outcome,
    }.get(status.state, True)
    if not needs or (holds_quota(status) and not status.grant):
        raise InvalidInputError(f"{RECORD} lacks a part of the state {status.state}")
    # A preemptor has no `admission`, and the core places it anew.
    if status.grant and status.state is not State.PREEMPTING and not status.grant.adoption:
        grant = with_nodes(status.grant, stored.status.get("admission", {}))
        return replace(status, grant=with_slots(grant, record.slots))
    return status


def inherited_status(
    stored: StoredWorkload, spec: WorkloadSpec, settings: Settings = _DEFAULT_SETTINGS
) -> WorkloadStatus:
    """From Kueue's fields alone: it is new, or Kueue had it. Raises InvalidInputError."""
    conditions, backoff = stored.conditions(), stored.status.get("requeueState", {})
    eviction = _inherited_eviction(conditions, settings)
    status = WorkloadStatus(
        # The answers that the object holds are passed on like any others.
        checks=tuple(
            Check(check.name, retries=check.retries)
            for check in map(read_check, stored.checks().values())
        ),
        eviction=eviction,
        queued_at=eviction.at if eviction and _goes_to_the_back(eviction, settings) else None,
        reclaimable=read_reclaimable(stored),
        requeue_at=milliseconds(backoff["requeueAt"]) if "requeueAt" in backoff else None,
        readiness_timeouts=backoff.get("count", 0),
        past_run_ms=1000 * stored.status.get("accumulatedPastExecutionTimeSeconds", 0),
    )
    admission = stored.status.get("admission")
    if not (admission and conditions.holds("QuotaReserved")):
        return status

    def since(name: str) -> int | None:
        holds = conditions.holds(name)
        return milliseconds(conditions[name]["lastTransitionTime"]) if holds else None

    admitted_at = since("Admitted")
    grant = Grant(
        admission.get("clusterQueue", ""),
        read_admission(admission, spec),
        since("QuotaReserved") or 0,
        admitted_at,
    )
    # Pods that Kueue started don't name a reservation, so one would charge their nodes twice.
    if not (stored.metadata.owner_references or stored.is_kueues):
        with suppress(InvalidInputError):
            grant = with_nodes(grant, admission)
    if not any(part.nodes for part in grant.pod_sets):
        grant = replace(grant, adoption=Adoption(now_ms(), timed="PodsReady" in conditions))
    state = State.RESERVED if admitted_at is None else State.ADMITTED
    readiness = None
    if (ready_at := since("PodsReady")) is not None:
        readiness = Readiness(True, ready_at)
    elif conditions.get("PodsReady", {}).get("reason") == "WaitForRecovery":
        readiness = Readiness(False, now_ms())  # Nobody may have lifted its gates for a while.
    return replace(
        status,
        state=State.EVICTING if eviction else state,
        attempt=1,
        grant=grant,
        readiness=None if admitted_at is None else readiness,
    )


def _inherited_eviction(conditions: Conditions, settings: Settings) -> Eviction | None:
    if not conditions.holds("Evicted"):
        return None
    evicted = conditions["Evicted"]
    preempted = conditions["Preempted"]["reason"] if conditions.holds("Preempted") else ""
    return Eviction(
        _CAUSES.get(evicted["reason"], EvictionCause.DEACTIVATED),
        evicted["message"],
        at=milliseconds(evicted["lastTransitionTime"]),
        deadline=now_ms() + settings.eviction_grace_ms,
        ground=_GROUNDS.get(preempted),
        deactivation=_DEACTIVATIONS.get(evicted["reason"]),
    )


def _goes_to_the_back(eviction: Eviction, settings: Settings) -> bool:
    if eviction.cause is EvictionCause.PODS_NOT_READY:
        return settings.readiness is None or settings.readiness.requeue_at_back
    return eviction.cause is EvictionCause.ADMISSION_CHECK


def granted_spec(
    stored: StoredWorkload, spec: WorkloadSpec, grant: Grant, record: Record | None
) -> WorkloadSpec:
    """`spec`, unless it was edited while nobody watched: then one that matches the grant."""
    fits = [each.name for each in spec.pod_sets] == [each.name for each in grant.pod_sets]
    if fits and record:
        seen = stored.conditions()[RECORD].get("observedGeneration")
        # The checksum alone would also change with a LimitRange, which concerns only new pods.
        unedited = (seen, record.elastic) == (stored.metadata.generation, stored.elastic)
        fits = unedited or record.asked == checksum(spec)
    if fits or grant.former_pod_sets:
        return spec
    then, now = record.sizes if record else {}, sizes_of(spec)
    pod_sets = {each.name: each for each in spec.pod_sets}

    def granted(part: PodSetGrant) -> PodSet:
        count, spare, rest = then.get(part.name, (part.count, 0, None))
        alike = part.name in now and now[part.name][2] == rest
        pod_set = pod_sets[part.name] if alike else PodSet(part.name, count)
        return replace(pod_set, count=count, spare=spare)

    return replace(spec, pod_sets=tuple(map(granted, grant.pod_sets)))
