"""Kueue's pod groups. A pod counts for as long as it has the finalizer, or has yet to end."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from gangyard.kube.events import Events
from gangyard.kube.labels import HELD_FINALIZER, HELD_LABEL
from gangyard.manifests import Json, kueue_groups
from gangyard.manifests.findings import Findings
from gangyard.manifests.kueue_groups import GroupTerms
from gangyard.model.workloads import Result, State
from gangyard_admission.shell.kubernetes.pods.identity import POD_GROUP
from gangyard_admission.shell.kubernetes.pods.interface import Gang, Grouping, Plan
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.pods.roles import by_set, role_among
from gangyard_admission.shell.kubernetes.workloads.grants import reservation_of


class KueueGroups(Grouping):
    kind = POD_GROUP
    precedence = 45  # Kueue has also made groups of the pods of StatefulSets.

    def __init__(self, events: Events) -> None:
        self._events = events

    def gang_of(self, pod: Pod) -> str | None:
        metadata = pod.metadata
        if HELD_LABEL not in metadata.labels:
            return None
        return kueue_groups.group_name(metadata.labels, metadata.annotations) or None

    def plan(self, gang: Gang) -> Plan | None:
        if all(pod.terminating for pod in gang.pods):
            return None
        members = [p for p in gang.pods if p.active or HELD_FINALIZER in p.metadata.finalizers]
        plan = Plan(
            _owner(gang, (members or gang.pods)[0]),
            None,
            annotations={kueue_groups.IS_GROUP_ANNOTATION: "true"},
            workload_name=gang.name,
        )
        if not members:
            return plan
        terms = _agreed_terms([pod for pod in members if pod.active] or members[:1])
        done = [pod for pod in members if pod.succeeded and not terms.serving]
        final = [p for p in members if not kueue_groups.is_retriable(p.metadata.annotations)]
        plan = replace(plan, keeps=[*done, *(pod for pod in final if pod.finished)])
        if len(done) >= terms.total or (
            final and not terms.serving and all(pod.finished for pod in members)
        ):
            result = Result.SUCCEEDED if len(done) >= terms.total else Result.FAILED
            message = f"{len(done)} of its {terms.total} pods have succeeded"
            return replace(plan, result=result, message=message)
        # Those that have a place come first, so that the youngest of the others are the surplus.
        active = sorted((pod for pod in members if pod.active), key=lambda pod: not pod.started)
        return _with_pod_sets(plan, gang, terms, done, active)

    async def report(self, gang: Gang, plan: Plan | None) -> None:
        if plan and plan.message and not plan.result:
            self._events.note(gang.pods[0].subject, "WaitingForPods", plan.message)


def _with_pod_sets(
    plan: Plan, gang: Gang, terms: GroupTerms, done: list[Pod], active: list[Pod]
) -> Plan:
    pods, pod_sets = [*done, *active], gang.pod_sets
    complete = bool(active) and (terms.fast or len(pods) >= terms.total)
    withdrawn = not complete and _awaits_replacements(gang)
    if complete and not gang.holds_quota:
        templates = [pod.template for pod in pods[: terms.total]]
        pod_sets = kueue_groups.group_pod_sets(terms, templates)
    if withdrawn or not pod_sets:
        message = f"Group {gang.name} is queued once it has {terms.total} pods; it has {len(pods)}"
        return replace(plan, message=message, withdrawn=withdrawn)
    by_role = partial(role_among, pod_sets)
    set_of: Callable[[Pod], str] = (lambda _: pod_sets[0].name) if terms.fast else by_role
    counts = {each.name: each.count for each in pod_sets}
    enough = len(pods) > terms.total
    surplus = [
        pod
        for name, members in by_set(pods, set_of).items()
        if enough or name in counts
        for pod in members[counts.get(name, 0) :]
        if not pod.started
    ]
    finished = Counter(map(set_of, done))
    return replace(
        plan,
        pod_sets=None if pod_sets is gang.pod_sets else pod_sets,
        set_of=set_of,
        surplus=surplus,
        reclaimable={name: min(n, counts[name]) for name, n in finished.items() if name in counts},
    )


def _awaits_replacements(gang: Gang) -> bool:
    """For a group that lacks pods. Nothing may ever replace those that an eviction took."""
    workload = gang.workload
    # A new Workload would lift a deactivation or a cancellation.
    if workload is None or not workload.spec.active or workload.status.outcome:
        return False
    if workload.status.state is State.ADMITTED:
        current = reservation_of(workload)
        if any(pod.reservation == current or pod.inherited for pod in gang.pods):
            return False
    return bool(workload.status.eviction) or not any(pod.active for pod in gang.pods)


def _agreed_terms(pods: Sequence[Pod]) -> GroupTerms:
    """Raises InvalidInputError."""
    first = None
    for pod in pods:
        findings = Findings()
        terms = kueue_groups.read_terms(pod.metadata.labels, pod.metadata.annotations, findings)
        first = first or terms
        if terms and first:
            kueue_groups.check_agreement(terms, first, pods[0].metadata.name, findings)
        findings.raise_errors(f"Pod {pod.metadata.name}")
    assert first is not None
    return first


def _owner(gang: Gang, first: Pod) -> Json:
    """No one pod owns the Workload, which would go with it. The first speaks for all."""
    metadata = {
        "namespace": gang.namespace,
        "name": gang.name,
        "labels": first.metadata.labels,
        "annotations": first.metadata.annotations,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
