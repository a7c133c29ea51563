"""What would become of a workload that was submitted now. The core is left as it was."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from gangyard.model.placement import Fits, Placed, WhatIf
from gangyard.model.previews import Casualty, Preview, Verdict
from gangyard.model.queues import SHARED_FLAVOR, grant_name
from gangyard.model.reasons import Blocked, Obstacle
from gangyard.model.resources import Resources
from gangyard.model.workloads import PreemptionGround, Workload
from gangyard_admission.core import books, explanations, grants, lasting
from gangyard_admission.core.booking_plans import Planner
from gangyard_admission.core.bookings import Bookings
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.entry import Entry, Spare, Tenure, gang_of, shared_queue_of
from gangyard_admission.core.estimates.answers import estimate_of
from gangyard_admission.core.estimates.forecast import CANNOT_START, Forecast
from gangyard_admission.core.lost_work import lost_seconds
from gangyard_admission.core.nomination import Choice, Contender
from gangyard_admission.core.promises import Promise
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.quota_tree import Usage
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.rehearsal import rehearse_turn, would_book
from gangyard_admission.core.room import Plan, RoomSearch
from gangyard_admission.core.shared_tree import SharedLeaf
from gangyard_admission.core.staging import between_calls, in_line, route

_Outcome = Choice | Blocked | None

_UID = "preview"
_AFTER_ALL_OTHERS = 2**62


def preview(registry: Registry, draft: Workload) -> Dialogue[Preview]:
    entry = Entry(replace(draft, uid=_UID, created_at=registry.now, sequence=_AFTER_ALL_OTHERS))
    key, line = entry.local_key, route(registry, entry)
    if isinstance(line, Blocked):
        shared = shared_queue_of(key)
        target = grant_name(shared) if shared else registry.directory.target_of(key)
        verdict = Verdict.NEVER_STARTS if lasting.lasts(line) else Verdict.WAITS
        entry.blocked = line
        estimate = estimate_of(registry, entry, Forecast(), registry.now)
        return Preview(entry.record, verdict, target, reasons=(line,), estimate=estimate)
    staged = partial(in_line, entry, line)
    return (yield from between_calls(staged, _judge(registry, entry, line)))


@contextmanager
def _booked(bookings: Bookings, promise: Promise) -> Iterator[None]:
    """In place of its queue's present booking."""
    queue, promises, booked = promise.queue, bookings.promises, promise.queue.booked
    bookings.promises = {entry: each for entry, each in promises.items() if entry is not booked}
    bookings.keep(promise)
    try:
        yield
    finally:
        bookings.promises, queue.booked = promises, booked


def start_now(registry: Registry, entry: Entry, line: Line) -> Dialogue[Preview | None]:
    """For one that is staged in its line. None if it would wait."""
    outcome = _behind(registry, entry, line) or rehearse_turn(registry, line)
    return _try(registry, entry, line, outcome)


def _judge(registry: Registry, entry: Entry, line: Line) -> Dialogue[Preview]:
    outcome = _behind(registry, entry, line) or rehearse_turn(registry, line)
    if start := (yield from _try(registry, entry, line, outcome)):
        return start
    waits = yield from _wait(registry, entry, line, outcome)
    if waits.verdict is not Verdict.WAITS or not would_book(registry, entry, line, waits.reasons):
        return waits
    if (promise := (yield from Planner(registry, entry).best())) is None:
        return waits
    draft = entry.record
    entry.set_record(replace(draft, status=replace(draft.status, booking=promise.booking)))
    booked = partial(_booked, registry.bookings, promise)
    if start := (yield from between_calls(booked, _try_booked(registry, entry, line))):
        return replace(start, workload=draft)
    return replace(waits, workload=entry.record)


def _try(
    registry: Registry, entry: Entry, line: Line, choice: _Outcome
) -> Dialogue[Preview | None]:
    if not isinstance(choice, Choice) or registry.blocked_by_pods:
        return None
    contender = Contender(registry, line, entry)
    found = yield from RoomSearch(registry, contender).run_unless_kept(choice, remember=False)
    return (yield from _start(registry, contender, found)) if isinstance(found, Plan) else None


def _try_booked(registry: Registry, entry: Entry, line: Line) -> Dialogue[Preview | None]:
    """A booking gives it another turn, in which it may evict guests."""
    start = yield from _try(registry, entry, line, rehearse_turn(registry, line))
    evicts_nobody = start and not any(victim.ground for victim in start.victims)
    if evicts_nobody or not registry.bookings.guests_of(entry):
        return start
    contender = Contender(registry, line, entry)
    # With no choice of its own, this goes straight to the guests.
    plan = yield from RoomSearch(registry, contender).run_evicting_guests(Choice(()), None)
    return (yield from _start(registry, contender, plan)) if plan else start


def _wait(registry: Registry, entry: Entry, line: Line, outcome: _Outcome) -> Dialogue[Preview]:
    contender = Contender(registry, line, entry)
    yield from lasting.judge_head(registry, entry, line.queue)
    explanation = yield from explanations.explain(registry, entry)
    reasons = explanation.reasons
    if isinstance(outcome, Blocked) and all(r.kind is Obstacle.NOT_EVALUATED for r in reasons):
        reasons = (outcome,)
    waits = Preview(entry.record, Verdict.WAITS, line.queue.name, explanation.position, reasons)
    if (misses := (yield from lasting.obstacles(contender, reasons))) is None:
        return waits
    reasons = (*filter(lasting.lasts, reasons), *lasting.untold(misses, reasons)) or reasons
    return replace(waits, verdict=Verdict.NEVER_STARTS, reasons=reasons, estimate=CANNOT_START)


def _behind(registry: Registry, entry: Entry, line: Line) -> Blocked | None:
    """A workload that is tried before it, or whose answer it would share."""
    first = line if line.head is not entry else registry.agenda.first_line(line.queue)
    if first is None or first.head is entry:
        return None
    return Blocked(Obstacle.BEHIND, f"Workload {first.head.name} is ahead of it, and goes first.")


def _start(registry: Registry, contender: Contender, plan: Plan) -> Dialogue[Preview | None]:
    if not isinstance(fits := (yield WhatIf(plan.gang, plan.replacing)), Fits):
        return None
    queue, usage = contender.queue, plan.choice.usage
    grant = grants.placed(contender.grant(plan.choice), Placed(fits.assignment))
    leaving = list(plan.awaited)
    with books.Trial(plan.victims):
        borrowed = _borrowed(queue, usage)
        if not books.fits_now(queue, usage):
            leaving += (e for e in queue.family.leaving if e.usage.keys() & usage.keys())
    at_once = not leaving and all(victim.tenure is Tenure.CLAIMS for victim in plan.victims)
    return Preview(
        contender.entry.record,
        Verdict.STARTS if at_once else Verdict.STARTS_AFTER_EVICTIONS,
        queue.name,
        pod_sets=grant.pod_sets,
        borrowed=borrowed,
        guest=plan.guest,
        checks=tuple(registry.directory.checks_for(queue, grants.flavor_names(grant))),
        victims=_casualties({**plan.victims, **dict.fromkeys(leaving)}, registry.now),
    )


def _borrowed(queue: Queue, usage: Usage) -> Resources:
    if isinstance(queue, SharedLeaf):
        branch = queue.branch
        pools = [(SHARED_FLAVOR, r) for r in branch.judged_on(usage, queue.tree.by_weight)]
        own = {pool: branch.share[pool[1]] - branch.use(pool[1]) for pool in pools}
    else:
        own = {pool: queue.total[pool] - queue.used[pool] for pool in usage}
    borrowed: Resources = {}
    for pool, left in own.items():
        if (beyond := usage[pool] - max(0, left)) > 0:
            borrowed[pool[1]] = borrowed.get(pool[1], 0) + beyond
    return borrowed


def _casualties(holders: dict[Entry, PreemptionGround | None], now: int) -> tuple[Casualty, ...]:
    """A gang's spare pods count as one victim, or go with the gang."""
    casualties: dict[Entry, Casualty] = {}
    for holder, ground in holders.items():
        gang = gang_of(holder)
        if not isinstance(holder, Spare):
            lost = lost_seconds(gang, now) if ground else 0
            casualties[gang] = Casualty(gang.record, ground, 0, gang.tenure is Tenure.CLAIMS, lost)
        elif gang not in holders:
            before = casualties.get(gang, Casualty(gang.record, ground))
            casualties[gang] = replace(
                before, ground=before.ground or ground, spare_pods=before.spare_pods + 1
            )
    return tuple(casualties.values())
