"""Follows evictions for a while. A dry run's verdict stands only if what happens bears it out."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from gangyard.model.reasons import NoRoom
from gangyard.model.wording import duration
from gangyard.model.workloads import Preemptor, State, Workload
from gangyard_admission.core import books, grants
from gangyard_admission.core.differences.findings import Fault, Finding, Kind
from gangyard_admission.core.differences.unplaced import is_running
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.lost_work import accelerators_in
from gangyard_admission.core.registry import Registry

# A victim that is back this soon was readmitted at once.
AT_ONCE_MS = 30_000
# The peer's times are whole seconds, and its writes of one cycle come in any order.
_SAME_CYCLE_MS = 3000


@dataclass(slots=True)
class Case:
    """`victim` is its record before the eviction. `worked` says that all its pods had nodes."""

    victim: Workload
    preemptor: Preemptor | None
    at: int
    worked: bool
    futile: NoRoom | None = None
    excessive: bool = False
    back_at: int | None = None


@dataclass(slots=True)
class Aftermath:
    """The evictions of one moment. `bystanders` are attempts whose end could explain a return."""

    cases: list[Case]
    seen_at: int
    circumstances: object
    bystanders: set[tuple[str, int]] = field(default_factory=set)
    disturbed: bool = False

    def follow(self, registry: Registry, circumstances: object) -> None:
        """`circumstances` change with the policy and the nodes."""
        if self.disturbed or all(case.back_at is not None for case in self.cases):
            return
        victims = {case.victim.uid for case in self.cases}
        preemptors = {case.preemptor.uid for case in self.cases if case.preemptor}
        present = {
            (holder.record.uid, holder.record.status.attempt)
            for holder in self._neighbours(registry)
            if holder.record.uid not in victims
        }
        # A preemptor that is evicted in turn explains nothing: that is the fault itself.
        self.disturbed = circumstances != self.circumstances or any(
            not _wants_to_run(registry.entries.get(uid)) for uid in preemptors
        )
        self.disturbed |= any(uid not in preemptors for uid, _ in self.bystanders - present)
        self.bystanders |= present
        for case in () if self.disturbed else self.cases:
            if case.back_at is None:
                case.back_at = _back_at(registry, case)

    def findings(self, registry: Registry, unbound: Container[str]) -> Iterator[Finding]:
        for case in self.cases:
            if verdict := self._verdict(registry, case, unbound):
                yield _finding(case, *verdict)

    def _neighbours(self, registry: Registry) -> Iterator[Entry]:
        """Those that hold quota which a victim could use."""
        held = [grant for case in self.cases if (grant := case.victim.status.grant)]
        for family in {registry.directory.queue(each.cluster_queue).family for each in held}:
            for queue in family.queues:
                yield from queue.holders

    def _verdict(
        self, registry: Registry, case: Case, unbound: Container[str]
    ) -> tuple[Fault, str] | None:
        by = case.preemptor
        evicted = (
            f"It was evicted for workload {by.namespace}/{by.name}" if by else "It was evicted"
        )
        if by and case.futile and _is_stuck(registry.entries.get(by.uid), unbound):
            return Fault.FUTILE, f"{evicted}, which had no room even so. {case.futile.explain()}"
        if case.excessive and not self._others_started(registry, case):
            return Fault.EXCESSIVE, f"{evicted}, which had quota and room without that."
        victim = registry.entries.get(case.victim.uid)
        runs = victim and is_running(victim) and victim.record.uid not in unbound
        if runs and case.back_at is not None:
            pause = duration(max(0, case.back_at - case.at))
            return Fault.READMITTED, f"{evicted}, and readmitted after {pause}; nothing had ended."
        return None

    def _others_started(self, registry: Registry, case: Case) -> bool:
        """The peer may have given the free quota to another workload in the same cycle."""
        involved = {each.victim.uid for each in self.cases}
        involved |= {each.preemptor.uid for each in self.cases if each.preemptor}
        return any(
            abs(holder.reserved_at - case.at) <= _SAME_CYCLE_MS
            and holder.record.uid not in involved
            for holder in self._neighbours(registry)
        )


def preemptor_of(entry: Entry) -> Preemptor:
    record = entry.record
    queue = entry.line.queue.name if entry.line else entry.queue.name if entry.queue else ""
    return Preemptor(record.namespace, record.name, record.uid, queue, entry.priority)


def _wants_to_run(entry: Entry | None) -> bool:
    return entry is not None and entry.state is not State.FINISHED and entry.record.spec.active


def _is_stuck(preemptor: Entry | None, unbound: Container[str]) -> bool:
    if preemptor is None or not _wants_to_run(preemptor):
        return False
    is_unplaced = is_running(preemptor) and preemptor.record.uid in unbound
    return is_unplaced or preemptor.state in (State.WAITING, State.EVICTING)


def _back_at(registry: Registry, case: Case) -> int | None:
    """A move to another flavor is no return: the preemptor may need the first."""
    entry, before = registry.entries.get(case.victim.uid), case.victim.status
    grant = entry.record.status.grant if entry and is_running(entry) else None
    if not (entry and grant and before.grant) or entry.record.status.attempt == before.attempt:
        return None
    is_same = books.queue_of(entry).name == before.grant.cluster_queue and [
        (part.count, part.flavors) for part in grant.pod_sets
    ] == [(part.count, part.flavors) for part in before.grant.pod_sets]
    return grant.reserved_at if is_same and grant.reserved_at - case.at <= AT_ONCE_MS else None


def _finding(case: Case, fault: Fault, message: str) -> Finding:
    victim, grant = case.victim, case.victim.status.grant
    assert grant
    gpus = sum(
        part.count * accelerators_in(pod_set.requests.items())
        for pod_set, part in grants.parts_of(victim, grant)
    )
    saved_at = max(grant.admitted_at or case.at, victim.status.checkpointed_at or 0)
    return Finding(
        Kind.NEEDLESS_EVICTION,
        victim.uid,
        victim.namespace,
        victim.name,
        grant.cluster_queue,
        gpus,
        message,
        case.at,
        case.at,
        gpu_ms=gpus * max(0, case.at - saved_at) if case.worked else 0,
        room=case.futile if fault is Fault.FUTILE else None,
        fault=fault,
        preemptor=case.preemptor,
    )
