"""Turns workloads' records into the ledger's postings. docs/usage.md states these rules."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

from msgspec.structs import replace

from gangyard.model.resources import counts_accelerators
from gangyard.model.workloads import PREEMPTING, Workload, evictions_of
from gangyard_admission.core.grants import usage_of
from gangyard_admission.core.ledger import HOUR_MS, Account, Charges, Hold, Ledger, Posting
from gangyard_admission.core.ledger_labels import LabelLimits

_DAY_MS = 24 * HOUR_MS
# A record's own times count only if they are this recent. Its owner may write any time of its end.
_MAX_BACKDATING_MS = 2000


class Clerk:
    """Each method returns what it has posted, which replays to the same ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._limits = LabelLimits(())
        self._limits_day: int | None = None

    def hear(self, changes: Iterable[tuple[Workload, bool]], now: int) -> list[Posting]:
        """Takes records that have just changed, each with whether it was deleted."""
        holdings, earliest = self.ledger.holdings, now - _MAX_BACKDATING_MS
        holds, untimed = [], []
        for uid, (record, deleted) in {each[0].uid: each for each in changes}.items():
            outcome, held = record.status.outcome, holdings.get(uid, ())
            since = None if outcome or deleted else charged_since(record)
            charges = () if since is None else self._charges(record, now)
            if charges == held:
                continue
            at = outcome.at if outcome else None if held else since
            if at is None:
                untimed.append((uid, charges))
            else:
                holds.append(Hold(min(max(at, earliest), now), uid, charges))
        # What starts may have got what these gave up, and an overlap would count as borrowed.
        first_start = min((hold.at for hold in holds if hold.charges), default=now)
        return self.post([*(Hold(first_start, *each) for each in untimed), *holds])

    def align(self, records: Iterable[Workload], now: int) -> list[Posting]:
        """Takes all records, for a ledger that has heard of every change up to a moment ago."""
        relevant, vanished = self._compared(records)
        postings = self.hear(((record, False) for record in relevant), now)
        return postings + self.post(Hold(now, uid, ()) for uid in vanished)

    def catch_up(self, records: Iterable[Workload], now: int) -> list[Posting]:
        """Takes all records, and posts what they show to have happened since the ledger's time.

        A change whose time no record tells is taken to have come at the ledger's time.
        """
        relevant, vanished = self._compared(records)
        holds = [Hold(self.ledger.now, uid, ()) for uid in vanished]
        return self.post(holds + [hold for each in relevant for hold in self._missed(each, now)])

    def post(self, postings: Iterable[Posting]) -> list[Posting]:
        now = self.ledger.now
        ordered = sorted(postings, key=attrgetter("at"))
        ordered = [each if each.at >= now else replace(each, at=now) for each in ordered]
        for posting in ordered:
            self.ledger.post(posting)
        return ordered

    def _compared(self, records: Iterable[Workload]) -> tuple[list[Workload], list[str]]:
        """The records that may matter, and the UIDs of holders that have none."""
        holdings = self.ledger.holdings
        relevant = [record for record in records if record.status.grant or record.uid in holdings]
        return relevant, sorted(holdings.keys() - {record.uid for record in relevant})

    def _missed(self, record: Workload, now: int) -> Iterator[Hold]:
        uid, status, known_until = record.uid, record.status, self.ledger.now
        since, held = charged_since(record), self.ledger.holdings.get(uid, ())
        ended_at = status.outcome.at if status.outcome else now
        if held and (since is None or since > known_until):  # That attempt is over.
            later = (each.at for each in evictions_of(status) if each.at > known_until)
            yield Hold(min(next(later, known_until), ended_at, since or now, now), uid, ())
            held = ()
        # An end in the future would otherwise be charged up to every restart.
        if since is None or (status.outcome and not (held or known_until < ended_at <= now)):
            return
        if (charges := self._charges(record, now)) != held:
            yield Hold(min(since, ended_at, now), uid, charges)
        if status.outcome:
            yield Hold(min(ended_at, now), uid, ())

    def _charges(self, record: Workload, now: int) -> Charges:
        grant = record.status.grant
        assert grant
        usage = usage_of(record, grant)
        pools = sorted([pool for pool in usage if usage[pool] and counts_accelerators(pool[1])])
        labels = self._limits_at(now).kept(record.labels) if pools and record.labels else ()
        queue, namespace = grant.cluster_queue, record.namespace
        return tuple([(Account(queue, *pool, namespace, labels), usage[pool]) for pool in pools])

    def _limits_at(self, now: int) -> LabelLimits:
        if (day := now // _DAY_MS) != self._limits_day:
            in_use = (charges[0][0].labels for charges in self.ledger.holdings.values())
            self._limits, self._limits_day = LabelLimits(in_use), day
        return self._limits


def charged_since(record: Workload) -> int | None:
    """When its grant began to keep accelerators from others. None if it has not."""
    status, grant = record.status, record.status.grant
    if grant is None or status.state is PREEMPTING:
        return None
    # Without nodes, its checks wait for an autoscaler, and there is nothing to keep yet.
    return grant.reserved_at if any(part.nodes for part in grant.pod_sets) else grant.admitted_at
