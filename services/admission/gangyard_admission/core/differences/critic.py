"""Holds a peer's decisions, which the core mirrors, against the cores' own dry runs."""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gangyard.model.resources import Resources
from gangyard_admission.core.differences import unplaced
from gangyard_admission.core.differences.aftermath import Aftermath, Case, preemptor_of
from gangyard_admission.core.differences.findings import Finding, Inquiry, Kind
from gangyard_admission.core.differences.journal import Journal
from gangyard_admission.core.differences.preemptions import Preemptions
from gangyard_admission.core.differences.startable import Startable
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.registry import Registry

MAX_UNPLACED = 200
MAX_AFTERMATHS = 100
# A new node may stay tainted this long, as while its drivers are installed.
NODE_STARTUP_MS = 15 * 60_000


class Patience(NamedTuple):
    """How long the peer may take. Pods may have to wait out others' 30 s of termination."""

    placing_ms: int = 45_000
    admitting_ms: int = 20_000


class Critic:
    """No event may reach the core while one of these inquiries is suspended.

    `settle` applies the policy that has changed, and returns its revision.
    """

    def __init__(self, registry: Registry, settle: Callable[[], int], patience: Patience) -> None:
        self.journal = Journal()
        self.began_at: int | None = None
        self.looked_at: int | None = None
        self.incomplete = False
        self._registry, self._settle, self._patience = registry, settle, patience
        self._aftermaths: list[Aftermath] = []
        self._watching_since: int | None = None
        # Those of the last look, with the attempt and their start; and what all nodes offered then.
        self._unplaceable: dict[str, tuple[int, int]] = {}
        self._capacity: Resources | None = None
        self._grew_at: int | None = None

    def interrupt(self) -> None:
        """The mirror is out of date. Nothing is concluded from the time until the next look."""
        self.journal.interrupt()
        self._aftermaths.clear()
        self._watching_since = None

    def look(
        self, now: int, unbound: Mapping[str, int], gated: Container[str] = ()
    ) -> Inquiry[None]:
        """`unbound` has, by UID, since when an admitted job has had a pod without a node.

        The `gated` wait, and have scheduling gates that no scheduler lifts.
        """
        registry, journal, circumstances = self._registry, self.journal, self._circumstances()
        began_at = now if self.began_at is None else self.began_at
        watched = 0 if self._watching_since is None else now - self._watching_since
        suspects, found = self._suspects(now, unbound), list[Finding]()
        for since, uid in suspects[:MAX_UNPLACED]:
            if finding := (yield from unplaced.judge(registry, registry.entries[uid], since)):
                found.append(_backdated(finding, min(self._patience.placing_ms, watched)))
        holders = [registry.entries[finding.uid] for finding in found]
        startable = Startable(registry, holders, gated, now)
        yield from startable.search()

        self._excuse_autoscaling(found, now)
        journal.update(Kind.UNPLACEABLE, found, now, 0)
        journal.update(Kind.COULD_RUN, startable.findings, now, self._patience.admitting_ms)
        self.began_at, self.looked_at, self._watching_since = began_at, now, now - watched
        self.incomplete = startable.incomplete or len(suspects) > MAX_UNPLACED
        for aftermath in list(self._aftermaths):
            aftermath.follow(registry, circumstances)
            if now - aftermath.seen_at >= self._patience.placing_ms:
                self._aftermaths.remove(aftermath)
                for finding in aftermath.findings(registry, unbound):
                    journal.add(finding)
            yield None

    def before_evictions(
        self, now: int, evictions: Iterable[tuple[str, str, int]], unbound: Container[str]
    ) -> Inquiry[None]:
        """Each is the victim's UID, the preemptor's if that is known, and the time."""
        registry, circumstances = self._registry, self._circumstances()
        cases: dict[Entry, Case] = {}
        victims: dict[Entry, list[Entry]] = {}
        for uid, by, at in evictions:
            victim, preemptor = registry.entries.get(uid), registry.entries.get(by)
            if victim and victim not in cases and unplaced.is_running(victim):
                named = preemptor_of(preemptor) if preemptor else None
                cases[victim] = Case(victim.record, named, at, worked=uid not in unbound)
                if preemptor:
                    victims.setdefault(preemptor, []).append(victim)
        if not cases or len(self._aftermaths) >= MAX_AFTERMATHS:
            return
        preemptions = Preemptions(registry, victims, now)
        yield from preemptions.judge()
        for preemptor, miss in preemptions.futile.items():
            for victim in victims[preemptor]:
                cases[victim].futile = miss
        for victim in preemptions.excessive:
            cases[victim].excessive = True
        aftermath = Aftermath(list(cases.values()), now, circumstances)
        aftermath.follow(registry, circumstances)
        self._aftermaths.append(aftermath)

    def _circumstances(self) -> object:
        return self._settle(), self._registry.directory.shared.total

    def _suspects(self, now: int, unbound: Mapping[str, int]) -> list[tuple[int, str]]:
        """The longest first. Pods that existed before their admission could not be bound then."""
        suspects = []
        for uid, created_at in unbound.items():
            entry = self._registry.entries.get(uid)
            if entry and unplaced.is_running(entry) and (grant := entry.record.status.grant):
                since = max(created_at, grant.admitted_at or grant.reserved_at)
                if now - since >= self._patience.placing_ms:
                    suspects.append((since, uid))
        return sorted(suspects)

    def _excuse_autoscaling(self, unplaceable: list[Finding], now: int) -> None:
        """A job that new nodes have made room for may have been what called for them."""
        registry, before = self._registry, self._unplaceable
        self._unplaceable = {
            each.uid: (registry.entries[each.uid].record.status.attempt, each.began_at)
            for each in unplaceable
        }
        capacity, self._capacity = self._capacity, registry.directory.shared.total
        if capacity is not None and any(n > capacity.get(r, 0) for r, n in self._capacity.items()):
            self._grew_at = now
        if self._grew_at is None or now - self._grew_at > NODE_STARTUP_MS:
            return
        for uid in before.keys() - self._unplaceable.keys():
            entry, (attempt, since) = registry.entries.get(uid), before[uid]
            runs = entry and unplaced.is_running(entry) and entry.record.status.attempt == attempt
            if runs and self._grew_at >= since:
                self.journal.withdraw(Kind.UNPLACEABLE, uid)


def _backdated(finding: Finding, ms: int) -> Finding:
    """A new finding was so already while the peer was given time."""
    return replace(finding, gpu_ms=ms * finding.gpus, bound_gpu_ms=ms * finding.bound_gpus)
