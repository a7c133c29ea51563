"""The group of the pods that name our scheduler and no PodGroup: all those of one controller.

Where the pods don't need each other, one that the group can't hold is marked as a group by itself.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from gangyard.errors import InvalidInputError
from gangyard.kube.client import Kube
from gangyard.kube.conditions import milliseconds
from gangyard.kube.events import Events
from gangyard.kube.labels import (
    GANG_ANNOTATION,
    HELD_LABEL,
    RESERVATION_ANNOTATION,
    STARTED_ANNOTATION,
)
from gangyard.manifests import Json, ObjectRef
from gangyard.manifests.findings import Findings
from gangyard.manifests.kinds import VOLCANO_V1BETA1
from gangyard.manifests.submissions import MAX_POD_SETS
from gangyard.manifests.volcano.pod_groups import (
    QUEUE_ANNOTATION,
    SCHEDULER_NAMES,
    Terms,
    automatic_name,
    implied_terms,
    inherited_annotations,
)
from gangyard.manifests.volcano.queue_names import DEFAULT, queue_spelling
from gangyard_admission.shell.kubernetes.ancestry import Ancestry
from gangyard_admission.shell.kubernetes.collection import Key
from gangyard_admission.shell.kubernetes.pod_groups.interface import Groups
from gangyard_admission.shell.kubernetes.pod_groups.live import Group
from gangyard_admission.shell.kubernetes.pod_groups.owners import Owners, is_volcano_job
from gangyard_admission.shell.kubernetes.pod_groups.places import Places
from gangyard_admission.shell.kubernetes.pod_groups.planning import plan_of, take_census
from gangyard_admission.shell.kubernetes.pods.gangs import Gangs
from gangyard_admission.shell.kubernetes.pods.interface import Gang, Plan
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog


def is_free(pod: Pod) -> bool:
    """Not a Volcano Job's, and not one that a user's own controller has made for its Workload."""
    annotations = pod.metadata.annotations
    has_own = RESERVATION_ANNOTATION in annotations and STARTED_ANNOTATION not in annotations
    return not (has_own or is_volcano_job(pod.controller))


def usual_queue(gang: Gang, catalog: Catalog) -> str:
    """For a group that names none. An edit of its Namespace must not move what is queued."""
    if gang.workload and gang.workload.spec.shared_queue and gang.holds_quota:
        return queue_spelling(gang.workload.spec.shared_queue)
    namespace = catalog.body(ObjectRef("Namespace", "", gang.namespace))
    annotations = namespace["metadata"].get("annotations", {}) if namespace else {}
    return str(annotations.get(QUEUE_ANNOTATION) or DEFAULT)


def _own_group(pod: Pod) -> str:
    return automatic_name(pod.metadata.uid)


def _stand_in(gang: Gang) -> Json:
    metadata = {"namespace": gang.namespace, "name": gang.name}
    return {"apiVersion": VOLCANO_V1BETA1, "kind": "PodGroup", "metadata": metadata}


def _is_daemon(pod: Pod) -> bool:
    return pod.controller is not None and pod.controller["kind"] == "DaemonSet"


class AutomaticGroups(Groups):
    kind = "AutomaticPodGroup"
    precedence = 70

    def __init__(
        self,
        kube: Kube,
        gangs: Gangs,
        catalog: Catalog,
        ancestry: Ancestry,
        events: Events,
        places: Places,
    ) -> None:
        self.collections = (places.definition,)
        self._places = places
        self._gangs = gangs
        self._catalog = catalog
        self._events = events
        self._owners = Owners(kube, ancestry, with_annotations=True)
        self._leaving: dict[Key, list[Pod]] = {}  # From `plan`, for the `report` that follows it.

    def gang_of(self, pod: Pod) -> str | None:
        # The webhook sends a pod with DRA claims on to kube-scheduler, and marks it.
        is_ours = pod.scheduler in SCHEDULER_NAMES or HELD_LABEL in pod.metadata.labels
        if not (is_ours and is_free(pod)):
            return None
        if pod.controller is None or self._is_apart(pod):
            return _own_group(pod)
        return automatic_name(pod.controller["uid"])

    def _mark(self, pod: Pod) -> str:
        return f"{self.kind}/{_own_group(pod)}"

    def _is_apart(self, pod: Pod) -> bool:
        return pod.metadata.annotations.get(GANG_ANNOTATION) == self._mark(pod)

    def plan(self, gang: Gang) -> Plan | None:
        self._leaving.pop((gang.namespace, gang.name), None)
        pods = self._owners.unqueued(gang)
        if pods is None:
            return Plan(_stand_in(gang), None, take_census(Terms(), gang.pods).set_of)
        if not pods:
            return None
        terms, group = self._implied(gang, pods)
        if self._is_loose(terms, pods):
            return self._plan_loosely(gang, terms, group, pods)
        return self._plan(gang, terms, group, pods)

    async def survey(self, gang: Gang) -> Group | None:
        await self._owners.look_up(gang)
        if not (pods := self._owners.unqueued(gang)):
            return None
        (terms, body), queue = self._implied(gang, pods), usual_queue(gang, self._catalog)
        return Group(self.kind, body, terms, pods, queue, self.queued_at(gang) or 0)

    def queued_at(self, gang: Gang) -> int | None:
        oldest = next((pod for pod in gang.pods if pod.active), None)
        return milliseconds(oldest.metadata.creation_timestamp) if oldest else None

    async def set_apart(self, running: Sequence[Pod], gang: Gang) -> None:
        """Before they are adopted, if their group could not hold them."""
        if not running or (len(gang.pods) <= MAX_POD_SETS and not _is_daemon(running[-1])):
            return
        with suppress(InvalidInputError):
            group = await self.survey(gang)
            if group and self._is_loose(group.terms, group.pods):
                roles = take_census(group.terms, group.pods, adopting=True).members
                if _is_daemon(running[-1]) or len(roles) > MAX_POD_SETS:
                    await self._mark_apart(running)

    def _is_loose(self, terms: Terms, pods: Sequence[Pod]) -> bool:
        alone = self._is_apart(pods[-1]) or not pods[-1].controller
        return terms.minimum == 1 and not terms.bound and not alone

    def _implied(self, gang: Gang, pods: Sequence[Pod]) -> tuple[Terms, Json]:
        group = _stand_in(gang)
        metadata, newest, findings = group["metadata"], pods[-1].metadata, Findings()
        owner = self._owners.of(gang, pods[-1])
        assert owner is not None
        terms = implied_terms(
            owner.annotations, {"annotations": newest.annotations}, "metadata", findings
        )
        findings.raise_errors()
        metadata["annotations"] = inherited_annotations(owner.annotations)
        labels = newest.labels.items()
        metadata["labels"] = {k: v for k, v in labels if pods[0].metadata.labels.get(k) == v}
        return replace(terms, minimum=1) if self._is_apart(pods[-1]) else terms, group

    def _plan_loosely(
        self, gang: Gang, terms: Terms, group: Json, pods: Sequence[Pod]
    ) -> Plan | None:
        waiting = [pod for pod in pods if pod.active and not pod.started]
        leaving: set[Pod] = set()
        if _is_daemon(pods[-1]):
            # Each has only one node, and a full one must not hold up the others.
            leaving.update(waiting)
        elif len(waiting) > MAX_POD_SETS and not gang.holds_quota:
            beyond = list(take_census(terms, waiting).members.values())[MAX_POD_SETS:]
            leaving.update(chain(*beyond))
        plan = self._plan(gang, terms, group, [pod for pod in pods if pod not in leaving])
        if plan and plan.pod_sets:
            names, set_of = {each.name for each in plan.pod_sets}, plan.set_of
            leaving.update(pod for pod in waiting if set_of(pod) not in names)
            plan = replace(plan, set_of=lambda pod: "" if pod in leaving else set_of(pod))
        self._leaving[gang.namespace, gang.name] = [pod for pod in waiting if pod in leaving]
        return plan

    def _plan(self, gang: Gang, terms: Terms, group: Json, pods: Sequence[Pod]) -> Plan | None:
        census = take_census(terms, pods)
        if census.shortfall and census.members and not gang.holds_quota:
            message = f"Its gang is not queued yet: {census.shortfall.message}"
            self._events.warn(pods[-1].subject, census.shortfall.reason, message)
        queue = usual_queue(gang, self._catalog)
        return plan_of(gang, terms, group, census, queue, self._places.are_fixed)

    async def _mark_apart(self, pods: Sequence[Pod]) -> None:
        for pod in pods:
            mark = {"metadata": {"annotations": {GANG_ANNOTATION: self._mark(pod)}}}
            await self._gangs.pods.patch(pod, mark)

    async def report(self, gang: Gang, plan: Plan | None) -> None:
        await self._mark_apart(self._leaving.pop((gang.namespace, gang.name), ()))
        if await self._owners.look_up(gang):
            self._gangs.touch(self.kind, (gang.namespace, gang.name))
