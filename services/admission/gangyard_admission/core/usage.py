"""The ledger of past use, decaying over time, and the order that it gives inside a queue.

Admission fair sharing samples each LocalQueue here. Namespaces in SharedQueues are accounted in
namespace_usage.py, into the same histories.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter

from gangyard.model.reports import UsageHistory
from gangyard.model.resources import Resources, units_per_whole
from gangyard.model.settings import Settings
from gangyard.model.workloads import State
from gangyard_admission.core.alarms import earliest
from gangyard_admission.core.directory import Directory
from gangyard_admission.core.dominance import dominant_share
from gangyard_admission.core.entry import Entry, LocalKey, shared_queue_of
from gangyard_admission.core.namespace_usage import NamespaceUsage
from gangyard_admission.core.queues import Queue

_NEGLIGIBLE = 1e-6


class UsageLedger:
    def __init__(self, settings: Settings, directory: Directory) -> None:
        self.histories: dict[LocalKey, UsageHistory] = {}
        self._now = 0
        self._next_sample: int | None = None
        self._decay = settings.usage_decay
        self._drf = settings.sharing.drf
        policy = settings.sharing.history
        self.namespaces = NamespaceUsage(policy, self.histories, self._store) if policy else None
        self._directory = directory
        self._changed: set[LocalKey] = set()

    def next_deadline(self) -> int | None:
        checkpoint = self.namespaces.next_checkpoint if self.namespaces else None
        return earliest(self._next_sample, checkpoint)

    def advance(self, now: int, holders: Iterable[Entry]) -> bool:
        """Says whether the order in queues may have changed."""
        self._now = now
        checkpointed = self.namespaces is not None and self.namespaces.checkpoint(now)
        return self._sample(now, holders) or checkpointed

    def orders(self, queue: Queue) -> bool:
        if queue.shared:
            return self.namespaces is not None
        return self._decay is not None and queue.spec.order_by_usage

    def order_in(self, queue: Queue) -> Callable[[Entry], tuple[object, ...]]:
        """The key that sorts its waiting workloads."""
        return self.rank if self.orders(queue) else attrgetter("place")

    def rank(self, entry: Entry) -> tuple[object, ...]:
        """Lower goes first. In a SharedQueue priority outweighs history; in Kueue it doesn't."""
        key = entry.local_key
        if self.namespaces and shared_queue_of(key):
            return -entry.priority, self.namespaces.standing(key, self._now), entry.place
        if entry.line and entry.line.queue.backfills:
            return -entry.priority, self.score(key), entry.place
        return self.score(key), entry.place

    def clearly_before(self, entry: Entry, other: Entry, queue: Queue) -> bool:
        """In a Backfill queue: by priority, or by having used less than half as much."""
        if entry.priority != other.priority or not self.orders(queue):
            return entry.priority > other.priority
        return 2 * self._past_use(entry.local_key) < self._past_use(other.local_key)

    def _past_use(self, key: LocalKey) -> float:
        if self.namespaces and shared_queue_of(key):
            return self.namespaces.standing(key, self._now)[0]
        return self.score(key)

    def growth_rank(self, entry: Entry, total: Resources) -> tuple[object, ...]:
        """Which gang of a SharedQueue gets the next spare pod."""
        standing = self.namespaces.standing(entry.local_key, self._now) if self.namespaces else ()
        share = dominant_share(entry, total) if self._drf else 0
        return -entry.priority, standing, share, entry.order

    def is_contested(self, entry: Entry) -> bool:
        """Whether a grant to this workload could change who is next in its queue."""
        queue, key = entry.queue, entry.local_key
        if not (queue and self.namespaces and self.namespaces.resource_of(key)):
            return False
        return any(way != key for way in queue.ways)

    def hold(self, holder: Entry, sign: int) -> None:
        """Call as a holder enters the books, and before it leaves them."""
        if (
            self.namespaces
            and holder.state is not State.PREEMPTING
            and not holder.record.spec.queue
        ):
            self.namespaces.hold(holder, sign, self._now)

    def score(self, key: LocalKey) -> float:
        """Lower goes first. A LocalQueue of weight 0 goes last, whatever it has used."""
        local, history = self._directory.local_queues.get(key), self.histories.get(key)
        weight = local.weight if local else 1.0
        if not weight:
            return math.inf
        if history is None or self._decay is None or shared_queue_of(key):
            return 0.0
        weights = self._decay.weights
        used = (
            weights.get(resource, 1.0) * amount / units_per_whole(resource)
            for resource, amount in history.consumed.items()
        )
        return math.fsum(used) / weight

    def charge_entry(self, entry: Entry, now: int) -> None:
        """Counts one sampling interval in advance, so that a burst can't outrun the samples."""
        if self._decay is None or not (entry.queue and entry.queue.spec.order_by_usage):
            return
        history = self.histories.get(entry.local_key) or UsageHistory({}, now)
        consumed = defaultdict(float, history.consumed)
        share = self._share_of_new(self._decay.sampling_ms)
        for (_, resource), amount in entry.usage.items():
            consumed[resource] += share * amount
        self._store(entry.local_key, UsageHistory(dict(consumed), history.sampled_at))

    def _sample(self, now: int, holders: Iterable[Entry]) -> bool:
        """Says whether it was time for a sample. Stopped queues count like any other."""
        if self._decay is None or (self._next_sample is not None and now < self._next_sample):
            return False
        first, self._next_sample = self._next_sample is None, now + self._decay.sampling_ms
        if first:
            return False
        running: dict[LocalKey, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        for entry in holders:
            if entry.record.spec.queue and entry.state in (State.ADMITTED, State.EVICTING):
                for holder in (entry, *entry.spares.values()):
                    for (_, resource), amount in holder.usage.items():
                        running[entry.local_key][resource] += amount
        used = {k for k, h in self.histories.items() if h.consumed and not shared_queue_of(k)}
        for key in sorted(running.keys() | used):
            history = self.histories.get(key)
            if history is None or not history.consumed:
                history = UsageHistory({}, now - self._decay.sampling_ms)
            share = self._share_of_new(max(0, now - history.sampled_at))
            consumed = {
                resource: (1 - share) * history.consumed.get(resource, 0.0)
                + share * running[key][resource]
                for resource in sorted(history.consumed.keys() | running[key].keys())
            }
            kept = {name: amount for name, amount in consumed.items() if amount > _NEGLIGIBLE}
            self._store(key, UsageHistory(kept, now))
        return True

    def take_changed(self) -> dict[LocalKey, UsageHistory]:
        changed, self._changed = self._changed, set()
        return {key: self.histories[key] for key in sorted(changed) if key in self.histories}

    def _share_of_new(self, elapsed_ms: int) -> float:
        half_life = self._decay.half_life_ms if self._decay else 0
        return 1 - math.pow(0.5, elapsed_ms / half_life) if half_life else 0.0

    def _store(self, key: LocalKey, history: UsageHistory) -> None:
        self.histories[key] = history
        self._changed.add(key)
