"""The admission core: events in, decisions out.

The shell reports each event through a method, runs `schedule`, and then writes `take_changes`.
`schedule` and `explain` are dialogues: generators that yield calls for placement and are sent the
answers. No event may be reported while one is suspended.
"""

from collections.abc import Iterator, Sequence

from gangyard.model.diagnoses import Obstruction, Remedy
from gangyard.model.estimates import StartEstimate
from gangyard.model.placement import CapacityChange
from gangyard.model.previews import Preview
from gangyard.model.queues import Policy
from gangyard.model.reasons import Reason
from gangyard.model.reports import (
    ClusterQueueReport,
    Explanation,
    LocalQueueReport,
    SharedQueueReport,
    UsageHistory,
)
from gangyard.model.settings import Settings
from gangyard.model.tiling import Formation
from gangyard.model.workloads import (
    ADMITTED,
    PREEMPTING,
    WAITING,
    Check,
    EvictionCause,
    Outcome,
    Readiness,
    Workload,
    WorkloadSpec,
    is_adopted,
)
from gangyard_admission.core import checkpoints, explanations, invariants, lasting, reports
from gangyard_admission.core.alarms import earliest
from gangyard_admission.core.census import Census
from gangyard_admission.core.deadlines import ring
from gangyard_admission.core.diagnosis import holds, obstructions, remedies, trials
from gangyard_admission.core.dialogue import Dialogue, LongDialogue
from gangyard_admission.core.differences.critic import Critic, Patience
from gangyard_admission.core.entry import LocalKey
from gangyard_admission.core.estimates.answers import estimate_of
from gangyard_admission.core.estimates.forecast import Forecast
from gangyard_admission.core.estimates.ratios import RunRatios
from gangyard_admission.core.estimates.snapshot import Draft, Snapshot, take_snapshot
from gangyard_admission.core.grants import shrunk_counts
from gangyard_admission.core.ledger_quotas import Entitlements
from gangyard_admission.core.lifecycle import Lifecycle
from gangyard_admission.core.link import Link
from gangyard_admission.core.onlooker import Onlooker
from gangyard_admission.core.policy_changes import PolicyChanges
from gangyard_admission.core.preview import preview
from gangyard_admission.core.queues import Line
from gangyard_admission.core.recount import Recount
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.scheduler import MAX_BATCH, Scheduler


class AdmissionCore:
    """Events about a workload that the core does not have are ignored."""

    def __init__(self, settings: Settings, max_batch: int = MAX_BATCH) -> None:
        self.settings = settings
        self.policy_revision = 0
        self._registry = Registry(settings)
        self.census = Census(self._registry)
        self.recount = Recount(self._registry)
        self.onlooker = Onlooker(self._registry)
        self._ratios = RunRatios()
        self._life = Lifecycle(self._registry)
        self._policy = PolicyChanges(self._registry)
        self._link = Link(self._registry, self._life, self._policy)
        self._scheduler = Scheduler(self._registry, self._life, self._link, max_batch)
        self.entitlements = Entitlements(self._registry, self._link.refresh)

    # Time

    def advance(self, now: int) -> None:
        """Sets the clock, and acts on every deadline that has passed."""
        registry = self._registry
        registry.now = now = max(now, registry.now)
        self._ring_alarms()
        if registry.usage.advance(now, registry.holders):
            registry.changed_local_queues.update(registry.usage.histories)
            for queue in filter(registry.usage.orders, registry.directory.queues.values()):
                registry.agenda.activate(queue)
                registry.bookings.reordered(queue, now)
        registry.agenda.advance(now)
        registry.wake_times.advance(now)
        registry.retries.advance(now)
        registry.watchdog.advance(now)

    def next_deadline(self) -> int | None:
        """When `advance` may next have something to do."""
        registry = self._registry
        return earliest(
            registry.alarms.next_deadline(),
            registry.agenda.next_deadline(),
            registry.wake_times.next_deadline(),
            registry.usage.next_deadline(),
            registry.retries.next_deadline(),
            self._scheduler.timeline.next_deadline(),
            registry.watchdog.next_round,
        )

    # Policy and capacity

    def apply(self, policy: Policy) -> None:
        self.policy_revision += 1
        self._policy.store(policy, present=True)

    def remove(self, policy: Policy) -> None:
        self.policy_revision += 1
        self._policy.store(policy, present=False)

    def restore_history(self, key: LocalKey, history: UsageHistory) -> None:
        self._registry.usage.histories[key] = history

    def capacity_changed(self, change: CapacityChange) -> None:
        self._link.capacity_changed(change)

    def set_formations(self, formations: tuple[Formation, ...]) -> None:
        """Replaces them all. Placement learns of them before the next search."""
        self._link.set_formations(formations)

    def placement_lost(self) -> None:
        """The next `schedule` starts with a sync."""
        self._link.synced = False

    # Workloads

    def add(self, workload: Workload) -> None:
        """A new workload, or a stored one with its status. It is taken to be durable already.

        After a restart, add all stored workloads before the first `schedule`, in any order.
        """
        self._life.add(workload)

    def trust_claims(self) -> None:
        """The added records are one `cut`, in which no claim is stale: each keeps its nodes."""
        self._link.trusts_claims = True

    def update(self, uid: str, spec: WorkloadSpec, labels: dict[str, str]) -> None:
        """A holder is evicted if its queue, pod sets or affinity change, unless only in counts."""
        if entry := self._registry.entries.get(uid):
            # Other gangs avoid it by its labels, and only a sync tells placement of new ones.
            # An adopted one has no slots to avoid, and a takeover relabels thousands.
            if (
                entry.queue
                and labels != entry.record.labels
                and not is_adopted(entry.record.status)
            ):
                self._link.synced = False
            if entry.queue and spec.pod_sets != entry.record.spec.pod_sets:
                self._link.refresh()
            self._life.update(entry, spec, labels)

    def finish(self, uid: str, outcome: Outcome) -> None:
        if entry := self._registry.entries.get(uid):
            if entry.state is ADMITTED:
                self._ratios.observe(entry.record, outcome.at)
            self._life.finish(entry, outcome)

    def delete(self, uid: str) -> None:
        if entry := self._registry.entries.get(uid):
            self._life.delete(entry)

    def released(self, uid: str, attempt: int) -> None:
        """Its owner says that nothing of this attempt runs any more. It waits again."""
        entry = self._registry.entries.get(uid)
        if entry and entry.queue and entry.record.status.attempt == attempt:
            self._ratios.observe_timeout(entry.record)
            self._life.requeue(entry)

    def shed_stopped(self, uid: str, attempt: int, revision: int) -> None:
        """Its client has stopped the spare pods that this revision of its grant sheds."""
        entry = self._registry.entries.get(uid)
        grant = entry.record.status.grant if entry else None
        if entry and grant and (entry.record.status.attempt, grant.revision) == (attempt, revision):
            self._life.slots.vacate(entry.spares.values())

    def evict(self, uid: str, cause: EvictionCause, message: str) -> None:
        if entry := self._registry.entries.get(uid):
            self._life.evict(entry, cause, message)

    def set_check(self, uid: str, answer: Check) -> None:
        self.set_checks(uid, [answer])

    def set_checks(self, uid: str, answers: Sequence[Check]) -> None:
        """Admission checks' controllers have answered, in one write."""
        if entry := self._registry.entries.get(uid):
            self._life.set_checks(entry, answers)

    def set_pods_ready(self, uid: str, ready: bool) -> None:
        entry = self._registry.entries.get(uid)
        if entry is None or entry.record.status.state is not ADMITTED:
            return
        before = entry.record.status.readiness
        if ready != (before is not None and before.ready):
            self._registry.set_readiness(entry, Readiness(ready, self._registry.now))

    def set_reclaimable(self, uid: str, counts: dict[str, int]) -> None:
        """Per pod set, the pods that it no longer needs. These can't shrink while it has quota."""
        entry = self._registry.entries.get(uid)
        if entry is None:
            return
        before = entry.record.status.reclaimable
        if entry.queue and entry.state is not PREEMPTING:
            counts = before | {name: max(n, before.get(name, 0)) for name, n in counts.items()}
        if counts == before:
            return
        if entry.state is PREEMPTING:
            self._life.drop_claim(entry)
        self._registry.set_status(entry, reclaimable=counts)
        if entry.queue:
            self._registry.outbox.shrinks[entry.reservation] = shrunk_counts(entry.record)

    def checkpointed(self, uid: str, attempt: int, at: int) -> None:
        """This attempt saved its work at that time."""
        entry = self._registry.entries.get(uid)
        if entry and entry.record.status.attempt == attempt:
            checkpoints.report(self._registry, self._life, entry, at)

    def renew_lease(self, uid: str) -> None:
        if entry := self._registry.entries.get(uid):
            self._registry.renew_lease(entry)

    def recorded(self, workload: Workload) -> None:
        """A record from `take_changes` is durable. Only now do binds and evictions follow."""
        if entry := self._registry.entries.get(workload.uid):
            self._life.recorded(entry, workload)
            self._ring_alarms()

    # Decisions

    @property
    def has_work(self) -> bool:
        return self._scheduler.has_work

    def follow_policy(self) -> LongDialogue[None]:
        """Files the workloads by the policy that has changed. It makes no calls.

        Decisions and questions do this anyway, but questions do it without a pause.
        """
        return self._link.follow_policy()

    def schedule(self) -> LongDialogue[None]:
        """Decides for a bounded number of steps; run it again while `has_work`.

        If placement fails, close the generator: it undoes what was not confirmed.
        """
        return self._scheduler.run()

    def take_changes(self) -> list[Workload]:
        """The latest record of each workload that changed. All must be made durable."""
        changes, self._registry.changes = self._registry.changes, {}
        return list(changes.values())

    def take_changed_queues(self) -> tuple[set[str], set[LocalKey]]:
        """The ClusterQueues and LocalQueues whose report or wait reasons may have changed."""
        return self._registry.take_changed_queues()

    def take_shared_queues_changed(self) -> bool:
        """Whether the report of any SharedQueue may have changed."""
        tree = self._registry.directory.shared
        if any(leaf.wanted for leaf in tree.leaves):
            tree.refresh()
        changed, tree.changed = tree.changed, False
        return changed

    def take_changed_histories(self) -> dict[LocalKey, UsageHistory]:
        return self._registry.usage.take_changed()

    # Questions

    def get(self, uid: str) -> Workload | None:
        entry = self._registry.entries.get(uid)
        return entry.record if entry else None

    def reasons(self, uid: str) -> tuple[Reason, ...]:
        """Why it has not started, as of the last try. Cheap, and safe at any time."""
        entry = self._registry.entries.get(uid)
        return explanations.known_reasons(self._registry, entry) if entry else ()

    def unstarted(self, key: LocalKey) -> Iterator[str]:
        """The UIDs of a LocalQueue's workloads that are waiting or preempting."""
        for entry in self._registry.by_local_queue.get(key, ()):
            if entry.record.status.state in (WAITING, PREEMPTING):
                yield entry.record.uid

    def explain(self, uid: str) -> Dialogue[Explanation]:
        """Works the reasons out afresh. Yields only WhatIf calls, and changes nothing."""
        self._link.refresh()
        return holds.explain(self._registry, self._registry.entries[uid])

    def obstruction(self, uid: str, explanation: Explanation) -> Dialogue[Obstruction]:
        """Who is ahead of it, and who holds what it needs. Changes nothing."""
        self._link.refresh()
        return obstructions.survey(self._registry, self._registry.entries[uid], explanation)

    def ladders(self, uid: str, explanation: Explanation) -> list[remedies.Ladder]:
        """The changes that are worth a `try_remedy`."""
        self._link.refresh()
        entry = self._registry.entries.get(uid)
        return remedies.ladders(self._registry, entry, explanation) if entry else []

    def try_remedy(self, uid: str, remedy: Remedy) -> Dialogue[Remedy | None]:
        """With what it would lead to; None if it would not help."""
        self._link.refresh()
        return trials.try_out(self._registry, self._registry.entries[uid], remedy)

    def lasting_questions(self, most: int) -> list[Dialogue[None]]:
        """Each finds out whether some lines could ever start, for estimates. Only WhatIf calls."""
        return list(map(self._judge, lasting.unjudged(self._registry, most)))

    def _judge(self, lines: list[Line]) -> Dialogue[None]:
        self._link.refresh()
        yield from lasting.judge(self._registry, lines)

    def cut(self) -> tuple[int, list[Workload], dict[LocalKey, UsageHistory]]:
        """The time, and every record and history as of it."""
        registry, usage = self._registry, self._registry.usage
        current = usage.namespaces.histories_at(registry.now) if usage.namespaces else {}
        records = [entry.record for entry in registry.entries.values()]
        return registry.now, records, usage.histories | current

    def snapshot(self, now: int, draft: Draft | None = None) -> Snapshot:
        """For `estimates.forecast.work_out`, which may then run beside the core."""
        return take_snapshot(self._registry, self._ratios.by_queue(), now, draft)

    def start_estimate(self, uid: str, forecast: Forecast, now: int) -> StartEstimate | None:
        """None unless it waits. Cheap, and safe at any time."""
        entry = self._registry.entries.get(uid)
        return estimate_of(self._registry, entry, forecast, now) if entry else None

    def preview(self, draft: Workload) -> Dialogue[Preview]:
        """What `add` would lead to. Yields only WhatIf calls, and changes nothing."""
        self._link.refresh()
        return preview(self._registry, draft)

    def critic(self, patience: Patience) -> Critic:
        """For a core that mirrors another scheduler's decisions."""

        def settle() -> int:
            self._link.refresh()
            return self.policy_revision

        return Critic(self._registry, settle, patience)

    def cluster_queue_names(self) -> list[str]:
        return sorted(self._registry.directory.cluster_queues)

    def local_queue_keys(self) -> list[LocalKey]:
        return sorted(self._registry.directory.local_queues)

    def cluster_queue_report(self, name: str) -> ClusterQueueReport | None:
        self._link.refresh()
        return reports.cluster_queue_report(self._registry, name)

    def local_queue_report(self, key: LocalKey) -> LocalQueueReport | None:
        self._link.refresh()
        return reports.local_queue_report(self._registry, key)

    def shared_queue_keys(self) -> list[str]:
        """With the built-in `default` and `root`."""
        self._link.refresh()
        return sorted(self._registry.directory.layout.specs)

    def shared_queue_report(self, key: str) -> SharedQueueReport | None:
        self._link.refresh()
        return reports.shared_queue_report(self._registry, key)

    def cohort_shares(self) -> dict[str, int]:
        """Each Cohort's weighted share; empty without fair sharing."""
        self._link.refresh()
        return reports.cohort_shares(self._registry)

    def all_holders(self) -> list[Workload]:
        """The workloads that have quota, or have had it set aside."""
        return [entry.record for entry in self._registry.holders]

    def holders(
        self, *, cluster_queue: str = "", flavor: str = "", shared_queue: str = ""
    ) -> list[Workload]:
        """The workloads that have quota in this ClusterQueue or SharedQueue, or of this flavor."""
        return [
            entry.record
            for entry in self._registry.holders
            if (entry.queue and entry.queue.name == cluster_queue)
            or (shared_queue and entry.record.spec.shared_queue == shared_queue)
            or any(pool[0] == flavor for pool in entry.usage)
        ]

    @property
    def watchdog_rescues(self) -> int:
        """How often a parked workload started only because the watchdog retried it."""
        return self._registry.watchdog.rescues

    def check_invariants(self) -> None:
        self._link.refresh()
        invariants.check(self._registry)

    def _ring_alarms(self) -> None:
        while entry := self._registry.alarms.pop_due(self._registry.now):
            ring(self._registry, self._life, entry)
