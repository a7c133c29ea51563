"""Gathers the state, has it decided on, and hands out the steps: anew after every change."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from gangyard.kube.client import Kube
from gangyard.kube.containment import contained
from gangyard.kube.events import Events
from gangyard.manifests import Json, ObjectRef
from gangyard.manifests.tpu.keys import ENFORCE_DELETION_LABEL, SLICE_CONTROLLER
from gangyard.model.tiling import Formation
from gangyard.model.workloads import HOLDING, CheckState
from gangyard.runtime.clock import now_ms
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.admission_checks import (
    OPEN,
    RECHECK_SECONDS,
    Activity,
    OwnChecks,
)
from gangyard_admission.shell.kubernetes.collection import JsonCollection
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.tpu.decisions import decide, formations, nodes_served
from gangyard_admission.shell.kubernetes.tpu.hands import Answer, Hands
from gangyard_admission.shell.kubernetes.tpu.metrics import SliceMetrics
from gangyard_admission.shell.kubernetes.tpu.objects import SLICE, read_slice
from gangyard_admission.shell.kubernetes.tpu.partitions import Partitions, tiled_parts
from gangyard_admission.shell.kubernetes.tpu.state import Partition, Request, Slice, User, World
from gangyard_admission.shell.kubernetes.workloads.grants import reservation_of, shows_grant
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

_GATHER_SECONDS = 0.02  # Changes come in bursts.


@dataclass
class _Asker:
    """A reservation with an open check of ours."""

    tracked: Tracked
    user: User
    since: int
    checks: tuple[str, ...] = ()
    lost: list[Slice] = field(default_factory=list)


class SliceController:
    """Until there is a Slice or a check of ours, it only watches for them."""

    def __init__(
        self, kube: Kube, engine: Engine, tracker: Tracker, catalog: Catalog, events: Events
    ) -> None:
        self._engine, self._tracker = engine, tracker
        self._settings = engine.core.settings.tpu
        self._separates_tenants = engine.core.settings.separates_tenants
        self._stirred = asyncio.Event()
        self._metrics = SliceMetrics()
        self._checks = OwnChecks(catalog, SLICE_CONTROLLER, self._activity)
        self._collection: JsonCollection = JsonCollection(
            kube,
            SLICE,
            self._on_slice,
            optional=True,
            on_served=self._checks.review,
            on_outage=partial(self._on_outage, "Slices"),
        )
        self._partitions = Partitions(kube, self._stirred.set, partial(self._on_outage, "Nodes"))
        self._hands = Hands(
            kube,
            self._collection,
            tracker,
            events,
            self._metrics,
            self._nodes_of,
            self._stirred.set,
        )
        self._slices: dict[str, Slice] = {}
        self._askers: dict[str, _Asker] = {}  # By the Workload's UID.
        self._user_uids: set[str] = set()
        self._shunned: dict[Partition, int] = {}
        self._formations: tuple[Formation, ...] = ()
        self._unreadable: dict[str, str] = {}  # By kind, why it has never been listed.
        self._has_own = asyncio.Event()
        tracker.listeners.append(self._on_workload)
        if self._settings.managed:
            catalog.listen(("AdmissionCheck",), self._on_check)

    async def load(self, group: asyncio.TaskGroup) -> None:
        """Before the first scheduling pass, which must know the Slices that are taken."""
        group.create_task(self._collection.run())
        await self._collection.answered.wait()
        self._publish(formations(self._slices.values(), (), self._settings))

    async def run(self) -> None:
        """Call once the Workloads are listed."""
        async with asyncio.TaskGroup() as group:
            if self._settings.managed:
                group.create_task(self._checks.run())
                await self._checks.needed.wait()
                await self._start_acting(group)
            else:
                group.create_task(self._collect_leftovers(group))
            await self._collection.synced.wait()
            while True:
                self._stirred.clear()
                wake_at = None
                with contained(SLICE.kind):
                    wake_at = self._round()
                with suppress(TimeoutError):
                    async with asyncio.timeout(wake_at and (wake_at - now_ms()) / 1000):
                        await self._stirred.wait()
                await asyncio.sleep(_GATHER_SECONDS)

    async def _start_acting(self, group: asyncio.TaskGroup) -> None:
        group.create_task(self._partitions.nodes.run())
        await self._partitions.nodes.synced.wait()
        group.create_task(self._hands.run())

    async def _collect_leftovers(self, group: asyncio.TaskGroup) -> None:
        """No other controller removes the Slices that we made before it took over."""
        await self._has_own.wait()
        await self._start_acting(group)

    def _nodes_of(self, each: Slice) -> set[str]:
        return nodes_served(each, self._slices.values(), self._partitions.members)

    def _round(self) -> int | None:
        """Returns when the next is due."""
        now, hands = now_ms(), self._hands
        users = {each.user.reservation for each in self._slices.values() if each.user}
        self._user_uids = {reservation.partition("/")[0] for reservation in users}
        hands.drained &= users
        hands.refusals = {u: why for u, why in hands.refusals.items() if self._holds(u.reservation)}
        # Until its object and its record are in step, an answer might be one to another attempt.
        askers = [
            a for a in self._askers.values() if not (a.tracked.unwritten or a.tracked.unheard)
        ]
        world = World(
            slices=list(self._slices.values()),
            requests=list(map(self._request, askers)),
            holding=set(filter(self._holds, users)),
            drained=hands.drained,
            unconfirmed=list(hands.unconfirmed.values()),
            nodes=self._partitions.members,
            shunned=self._shunned,
            occupied=hands.occupied,
            separates_tenants=self._separates_tenants,
        )
        plan = decide(world, self._settings, now)
        self._shunned = plan.shunned
        self._publish(plan.formations)  # First, so that a retry goes elsewhere.
        delay = self._settings.retry_delay_ms
        answers = [
            Answer(verdict, each.checks, each.tracked.durable, each.tracked.stored, delay)
            for each in askers
            if (verdict := plan.verdicts.get(each.user))
        ]
        hands.follow([*plan.actions, *answers])
        return (
            now + int(1000 * RECHECK_SECONDS) if len(askers) < len(self._askers) else plan.wake_at
        )

    def _request(self, asker: _Asker) -> Request:
        workload, entries = asker.tracked.durable, asker.tracked.stored.checks()
        grant = workload.status.grant
        enforced = workload.labels.get(ENFORCE_DELETION_LABEL) == "true"
        return Request(
            asker.user,
            self._partitions.units(workload),
            asker.since,
            passed=all(entries[name]["state"] == CheckState.READY for name in asker.checks),
            admitted=grant is not None and grant.admitted_at is not None,
            reusable=self._settings.reuse and not enforced,
            lost=tuple(asker.lost),
            refusal=self._hands.refusals.get(asker.user, ""),
        )

    def _holds(self, reservation: str) -> bool:
        tracked = self._tracker.get(reservation.partition("/")[0])
        if tracked is None or not shows_grant(tracked.durable.status):
            return False
        return reservation_of(tracked.durable) == reservation

    def _publish(self, latest: tuple[Formation, ...]) -> None:
        if latest != self._formations:
            self._formations = latest
            self._engine.post(partial(self._engine.core.set_formations, latest))

    def _on_slice(self, old: Json | None, new: Json | None) -> None:
        before = self._slices.pop(old["metadata"]["name"], None) if old else None
        after = read_slice(new) if new else None
        if after:
            self._slices[after.name] = after
            self._checks.needed.set()
            if after.ours:
                self._has_own.set()
        elif before and before.ours and before.user:
            asker = self._askers.get(before.user.reservation.partition("/")[0])
            if asker and asker.user == before.user:
                asker.lost.append(replace(before, terminating=True))
        self._metrics.observe(before, after)
        self._stirred.set()

    def _on_workload(self, tracked: Tracked) -> None:
        before, checks = self._askers.pop(tracked.uid, None), self._open_checks(tracked)
        if checks:
            workload = tracked.durable
            user = User(reservation_of(workload), workload.namespace, workload.name)
            asker = before if before and before.user == user else _Asker(tracked, user, now_ms())
            asker.checks = checks
            self._askers[tracked.uid] = asker
        if before or checks or tracked.uid in self._user_uids:
            self._stirred.set()

    def _open_checks(self, tracked: Tracked) -> tuple[str, ...]:
        status = tracked.durable.status
        if not self._settings.managed or tracked.gone:
            return ()
        if status.state not in HOLDING or not status.checks:
            return ()
        entries = tracked.stored.checks()
        states = {name: entries[name]["state"] for name in filter(self._checks.is_ours, entries)}
        if not all(state in OPEN for state in states.values()):
            return ()
        watched = CheckState.PENDING in states.values() or any(tiled_parts(tracked.durable))
        return tuple(states) if watched else ()

    def _on_check(self, _: ObjectRef) -> None:
        for tracked in self._tracker if self._checks.needed.is_set() else ():
            self._on_workload(tracked)

    def _on_outage(self, kind: str, cause: str) -> None:
        """Later outages pass, and would only stop the queues."""
        if self._unreadable.get(kind) not in ("", cause):
            self._unreadable[kind] = cause
            self._checks.review()

    def _activity(self, _: str) -> Activity | None:
        for kind, cause in self._unreadable.items():
            if cause:
                return Activity(False, f"{kind}Unreadable", f"Can't list {kind}: {cause}")
        if (served := self._collection.served) is None:
            return None
        if served:
            return Activity(True, "Active", "It forms TPU slices")
        message = f"The cluster does not serve {SLICE.kind} of {SLICE.api_version}"
        return Activity(False, "SliceNotServed", message)
