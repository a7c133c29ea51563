"""The groups that a PodGroup object declares."""

from contextlib import suppress
from functools import partial

from gangyard.access.veil import veil_in
from gangyard.errors import InvalidInputError
from gangyard.kube.client import Kube
from gangyard.kube.conditions import milliseconds
from gangyard.kube.events import Events, Subject
from gangyard.manifests import KINDS, Json, translate_object
from gangyard.manifests.metadata import PRIORITY_CLASS_LABEL
from gangyard.manifests.volcano.pod_groups import (
    GROUP_ANNOTATION,
    QUEUE_ANNOTATION,
    VOLCANO_GROUP,
    GroupDefinition,
    Terms,
    automatic_name,
    group_named,
)
from gangyard.manifests.volcano.queue_names import queue_key
from gangyard.model.workloads import State
from gangyard.runtime.clock import now_ms
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.ancestry import Ancestry
from gangyard_admission.shell.kubernetes.collection import (
    JsonCollection,
    Key,
    controller_of,
    key_of,
)
from gangyard_admission.shell.kubernetes.counters import CounterRests
from gangyard_admission.shell.kubernetes.pod_groups import planning, status
from gangyard_admission.shell.kubernetes.pod_groups.automatic import is_free, usual_queue
from gangyard_admission.shell.kubernetes.pod_groups.interface import Groups
from gangyard_admission.shell.kubernetes.pod_groups.live import Group
from gangyard_admission.shell.kubernetes.pod_groups.owners import Owners, is_volcano_job
from gangyard_admission.shell.kubernetes.pod_groups.places import Places
from gangyard_admission.shell.kubernetes.pod_groups.pledges import Pledge, Pledges
from gangyard_admission.shell.kubernetes.pod_groups.status import NOT_ENOUGH_RESOURCES, Standing
from gangyard_admission.shell.kubernetes.pods.gangs import Gangs
from gangyard_admission.shell.kubernetes.pods.interface import Gang, Plan
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.workloads.grants import holds_quota
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker


class DeclaredGroups(Groups):
    """Of one kind. `plan` leaves notes for the `report` that follows it."""

    precedence = 50

    def __init__(
        self,
        kind: str,
        kube: Kube,
        engine: Engine,
        tracker: Tracker,
        gangs: Gangs,
        catalog: Catalog,
        ancestry: Ancestry,
        events: Events,
        pledges: Pledges,
        places: Places,
    ) -> None:
        self.kind = kind
        self._groups = JsonCollection(kube, KINDS[kind], self._on_group, optional=True)
        self.collections = (self._groups,)
        self._engine, self._gangs, self._catalog = engine, gangs, catalog
        self._ancestry, self._events, self._pledges = ancestry, events, pledges
        self._places = places
        self._owners = Owners(kube, ancestry, with_annotations=False)
        self._by_controller: dict[str, Key] = {}
        self._notes: dict[Key, Standing | Pledge] = {}
        self._rests = CounterRests(status.COUNTERS, partial(gangs.touch, kind))
        tracker.listeners.append(self._on_workload)

    def gang_of(self, pod: Pod) -> str | None:
        annotations = pod.metadata.annotations
        # Volcano wrote that one, and the controller's next pods will come without it.
        owner = pod.controller["uid"] if pod.controller else pod.metadata.uid
        if annotations.get(GROUP_ANNOTATION) == automatic_name(owner):
            annotations = annotations | {GROUP_ANNOTATION: ""}
        kind, name = group_named(pod.metadata.labels, annotations)
        return name if kind == self.kind and is_free(pod) else None

    def _on_group(self, old: Json | None, new: Json | None) -> None:
        if old and (controller := controller_of(old["metadata"])):
            self._by_controller.pop(controller["uid"], None)
        if new and (controller := controller_of(new["metadata"])):
            if _is_volcanos_own(new):
                return
            self._by_controller[controller["uid"]] = key_of(new)
        self._gangs.touch(self.kind, key_of(new or old or {}))

    def _on_workload(self, tracked: Tracked) -> None:
        """Also for each at the start, so the running groups have pledged before any other asks."""
        if (job := tracked.job) is None:
            return
        if key := self._by_controller.get(job.uid):
            self._gangs.touch(self.kind, key)
        key, spec = (job.namespace, job.name), tracked.durable.spec
        if job.kind != self.kind or job.uid or tracked.gone or self._pledges.has((self.kind, key)):
            return
        if holds_quota(tracked.durable.status) and (group := self._groups.get(*key)):
            with suppress(InvalidInputError):
                pledge = Pledge(spec.shared_queue, spec.priority, self._terms(group).resources)
                self._pledges.record((self.kind, key), pledge)

    def _group(self, key: Key) -> Json | None:
        group = self._groups.get(*key)
        return None if group is None or _is_volcanos_own(group) else group

    async def survey(self, gang: Gang) -> Group | None:
        if (body := self._group((gang.namespace, gang.name))) is None:
            return None
        await self._owners.look_up(gang)
        pods, queue = self._owners.unqueued(gang) or (), usual_queue(gang, self._catalog)
        return Group(self.kind, body, self._terms(body), pods, queue, self.queued_at(gang) or 0)

    def queued_at(self, gang: Gang) -> int | None:
        body = self._group((gang.namespace, gang.name))
        return milliseconds(body["metadata"]["creationTimestamp"]) if body else None

    def _terms(self, group: Json) -> Terms:
        definition = translate_object(group, self._catalog.defaults)
        assert isinstance(definition, GroupDefinition)
        return definition.terms

    def plan(self, gang: Gang) -> Plan | None:
        key = gang.namespace, gang.name
        self._notes.pop(key, None)
        if (group := self._group(key)) is None:
            if gang.pods and gang.pods[-1].active and not gang.pods[-1].started:
                message = f"Waits for its PodGroup {gang.name}, which does not exist"
                self._events.warn(gang.pods[-1].subject, "PodGroupNotFound", message)
            return None
        try:
            return self._plan(gang, group)
        except InvalidInputError as error:
            self._notes[key] = Standing("Misconfigured", str(error), enqueued=False)
            raise

    def _plan(self, gang: Gang, group: Json) -> Plan | None:
        key, terms = (gang.namespace, gang.name), self._terms(group)
        pods = self._owners.unqueued(gang)
        census = planning.take_census(terms, gang.pods if pods is None else pods)
        if pods is None:
            return Plan(group, None, census.set_of)
        if census.shortfall:
            self._notes[key] = Standing(*census.shortfall)
        usual = usual_queue(gang, self._catalog)
        plan = planning.plan_of(gang, terms, group, census, usual, self._places.are_fixed)
        if plan is None or not plan.pod_sets or gang.workload:
            return plan
        metadata = plan.owner["metadata"]
        priority = self._catalog.defaults.priority(
            metadata["labels"].get(PRIORITY_CLASS_LABEL, ""),
            terms.priority_class or plan.pod_sets[0].template["spec"].get("priorityClassName", ""),
        )
        queue = metadata["annotations"].get(QUEUE_ANNOTATION)
        if (
            queue
            and planning.promises_more(terms, census)
            and not self._pledges.has((self.kind, key))
        ):
            self._notes[key] = Pledge(
                queue_key(queue, gang.namespace), priority.value, terms.resources
            )
            return Plan(group, None, census.set_of)
        return plan

    async def report(self, gang: Gang, plan: Plan | None) -> None:
        key = gang.namespace, gang.name
        note = self._notes.pop(key, None)
        if await self._owners.look_up(gang):
            self._gangs.touch(self.kind, key)
            return
        now = gang.workload.status if gang.workload else None
        if plan is None or plan.result or (now and now.state is State.WAITING and now.eviction):
            self._pledges.withdraw((self.kind, key))
        if isinstance(note, Pledge):
            note = await self._ask(key, note)
        if group := self._group(key):
            await self._write_status(gang, group, await self._standing(gang, group, note))

    async def _ask(self, key: Key, pledge: Pledge) -> Standing | None:
        async with self._engine.turn() as core:
            report = core.shared_queue_report(pledge.queue)
        limit = report.limit if report else {}  # Without the queue, its Workload will say so.
        wake = partial(self._gangs.touch, self.kind, key)
        if why := self._pledges.ask((self.kind, key), pledge, limit, wake):
            return Standing(NOT_ENOUGH_RESOURCES, why, enqueued=False)
        wake()
        return None

    async def _standing(self, gang: Gang, group: Json, note: Standing | None) -> Standing:
        if not gang.workload and (ancestor := await self._ancestry.of(group)):
            states = {each.durable.status.state for each in ancestor.workloads}
            return Standing(runs_elsewhere=State.ADMITTED in states)
        now = gang.workload.status if gang.workload else None
        if now and now.state is State.EVICTING and now.eviction:
            veil = veil_in(self._engine.core.settings, key_of(group)[0])
            return Standing(status.EVICTED, veil.sentence(now.eviction.message))
        tracked = self._gangs.workload_of(self.kind, key_of(group))
        if note or tracked is None or tracked.durable.status.state is State.ADMITTED:
            return note or Standing()
        reserved = tracked.stored.conditions().get("QuotaReserved", {})
        if reserved.get("status") != "False":
            return Standing()
        return Standing(NOT_ENOUGH_RESOURCES, reserved["message"])

    async def _write_status(self, gang: Gang, group: Json, standing: Standing) -> None:
        write = status.volcano_status if self.kind == VOLCANO_GROUP else status.coscheduling_status
        before, asked = group.get("status") or {}, (group.get("spec") or {}).get("minMember")
        minimum = max(1, asked) if isinstance(asked, int) else 1
        after = write(before, minimum, gang.pods, standing, now_ms())
        if (
            self.kind != VOLCANO_GROUP
            and standing.reason == NOT_ENOUGH_RESOURCES
            and not standing.enqueued
        ):
            self._events.warn(Subject.of(group), standing.reason, standing.message)
        if not status.differs(before, after) or self._rests.put_off(key_of(group), before, after):
            return
        # Operators wait for the first phase. Later ones give way to the scheduler's own writes.
        lazy = before.get("phase", "Pending") != "Pending"
        await self._groups.patch_any_status(key_of(group), after, lazy=lazy)


def _is_volcanos_own(group: Json) -> bool:
    """A Volcano Job's, or one that Volcano made for pods that named none. It decides nothing."""
    owner, name = controller_of(group["metadata"]), group["metadata"]["name"]
    return is_volcano_job(owner) or (owner is not None and name == automatic_name(owner["uid"]))
