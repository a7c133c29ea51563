"""From a snapshot to an estimate for each workload in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gangyard.model.estimates import Basis, StartEstimate
from gangyard.model.limits import ends_by, limit_ms
from gangyard.model.queues import Queueing, queue_title
from gangyard.model.reasons import Reason
from gangyard.model.workloads import Grant, State, Workload
from gangyard_admission.core.entry import Order
from gangyard_admission.core.estimates.demands import (
    Option,
    charges_of,
    options_of,
    takes_of,
    waits_for_rules,
)
from gangyard_admission.core.estimates.quota import Balances
from gangyard_admission.core.estimates.ratios import WHOLE, expected_end
from gangyard_admission.core.estimates.room import Survey, Takes
from gangyard_admission.core.estimates.snapshot import Front, Held, Snapshot, stops_by
from gangyard_admission.core.estimates.sweep import File, Lane, Stay, Sweep, Waiter
from gangyard_admission.core.queues import Line

# Limits add up along a line, and a timestamp has only four digits for the year.
MAX_WAIT_MS = 365 * 24 * 3_600_000

CANNOT_START = StartEstimate(
    Basis.CANNOT_START, "It can't start unless its spec, its queue or the nodes change."
)
BY_RULES = StartEstimate(
    Basis.UNTIMED_OBSTACLE, "The pods or volumes that its rules name must change first."
)
_OTHERS_PODS = StartEstimate(
    Basis.UNTIMED_OBSTACLE, "The end of no workload is known to free what it needs."
)
UNTRIED = StartEstimate(Basis.NOT_COMPUTED, "It may fit, and has yet to be tried.")
_TOO_MUCH = StartEstimate(Basis.BEYOND_HORIZON, "Too much has to start and end before it.")
_TOO_LATE = StartEstimate(Basis.BEYOND_HORIZON, "Time limits put it more than a year away.")


@dataclass(slots=True)
class Forecast:
    """`estimates` is by UID, with the attempt that it follows. `cut` has, for each queue that
    is longer, how many of its workloads were looked at, and its `Front.horizon`."""

    made_at: int = 0
    estimates: dict[str, tuple[int, StartEstimate]] = field(default_factory=dict)
    cut: dict[str, tuple[int, Order]] = field(default_factory=dict)


def work_out(snapshot: Snapshot, forecast: Forecast) -> Iterator[None]:
    """Fills in `forecast`. Yields after each small step, and reads nothing but the snapshot."""
    forecast.made_at = snapshot.now
    survey, balances = Survey(snapshot.total), Balances()
    stays = []
    for held in snapshot.holders:
        stays.append(stay := _stay(snapshot, held, survey))
        balances.charge(stay.charges, 1)
        yield
    lanes: list[Lane] = []
    waiters: list[Waiter] = []
    reasons: dict[File, Sequence[Reason]] = {}
    for front in snapshot.fronts:
        if front.horizon:
            forecast.cut[front.queue.name] = len(front.waiting), front.horizon
        lanes.append(lane := Lane(front.account, front.queue.spec.queueing, []))
        for file, line in _line_up(snapshot, front, lane, survey):
            waiters.append(file.waiters[-1])
            reasons[file] = front.reasons[line]
            yield
    options = (option for lane in lanes for file in lane.files for option in file.options)
    yield from survey.complete(pods for option in options for pods in option.pods)
    sweep = Sweep(snapshot.now, stays, balances, survey.room)
    yield from sweep.run(lanes)

    def tell(record: Workload, estimate: StartEstimate) -> None:
        forecast.estimates[record.uid] = record.status.attempt, estimate

    for waiter in waiters:
        if waiter.start is not None:
            tell(waiter.record, _timed(snapshot, waiter, waiter.start))
            yield
    endless = _by_what_they_hold(sweep.endless)
    for lane in lanes:
        for file in lane.files:
            unknown = _unknown(lane, file, reasons, endless, sweep.gave_up)
            for waiter in file.waiters:
                tell(waiter.record, unknown)
            yield


def _stay(snapshot: Snapshot, held: Held, survey: Survey) -> Stay:
    record, now = held.record, snapshot.now
    grant = record.status.grant
    assert grant
    takes: Takes = []
    leaves_at = stops_by(record) if record.status.eviction else None
    for each, labels in takes_of(snapshot, record, grant):
        survey.note(each, labels, leaving=leaves_at is not None)
        takes += each
    ratio = snapshot.ratios.get(grant.cluster_queue, WHOLE)
    end: int | None
    if leaves_at is not None:
        end, ratio = leaves_at if leaves_at >= now else None, WHOLE
    elif record.status.state is State.FINISHED:
        end, ratio = now, WHOLE
    elif grant.admitted_at is not None:
        limit_end = ends_by(record)
        end = limit_end and expected_end(grant.admitted_at, limit_end, ratio, now)
    else:
        start = snapshot.claims.get(record.uid, now)
        limit = limit_ms(record, grant.default_limit_seconds)
        end = None if start is None or limit is None else max(now, start) + limit * ratio // WHOLE
    charges = charges_of(snapshot, record, held.account, held.usages)
    return Stay(record, charges, takes, end, ratio < WHOLE)


def _line_up(
    snapshot: Snapshot, front: Front, lane: Lane, survey: Survey
) -> Iterator[tuple[File, Line]]:
    """Yields as it files each waiter."""
    queue = front.queue
    default = queue.spec.timing.default_limit_seconds
    ratio = snapshot.ratios.get(queue.name, WHOLE)
    options: dict[Line, list[Option]] = {}
    files: dict[tuple[Line, int | None], File] = {}
    for position, (record, line) in enumerate(front.waiting):
        if booking := record.status.booking:
            grant = Grant(booking.cluster_queue, booking.pod_sets, booking.made_at)
            for takes, labels in takes_of(snapshot, record, grant):
                survey.note(takes, labels, booked=True)
        if line in front.never_starts:
            options[line] = []
        elif line not in options:
            options[line] = options_of(snapshot, front, record, front.reasons[line])
        limit = limit_ms(record, default)
        run_ms = None if limit is None else limit * ratio // WHOLE
        # Only beside a booking does it matter how long one runs.
        key = line, run_ms if lane.queueing is Queueing.BACKFILL else None
        if key not in files:
            files[key] = File(options[line], bool(front.reasons[line]))
            lane.files.append(files[key])
        files[key].waiters.append(Waiter(record, position, run_ms, ratio < WHOLE))
        yield files[key], line


def _timed(snapshot: Snapshot, waiter: Waiter, start: int) -> StartEstimate:
    if start > snapshot.now + MAX_WAIT_MS:
        return _TOO_LATE
    if (after := waiter.after) is None:
        return UNTRIED
    grant = after.record.status.grant
    if after.record.status.state is State.EVICTING:
        return StartEstimate(Basis.VICTIMS, f"Once {after.record.key} has stopped.", start)
    if not after.scaled:
        message = f"After {_named(after.record)}, if workloads run until their time limits."
        return StartEstimate(Basis.LIMITS, message, start)
    share = "as much of their time limits as lately"
    if grant:
        percent = max(1, snapshot.ratios[grant.cluster_queue] * 100 // WHOLE)
        share += f" ({percent}% in {queue_title(grant.cluster_queue)})"
    message = f"After {_named(after.record)}, if workloads use {share}."
    return StartEstimate(Basis.PAST_RUNS, message, start)


def _named(record: Workload) -> str:
    return f"{record.key} (still waiting)" if record.status.state is State.WAITING else record.key


def _by_what_they_hold(stays: list[Stay]) -> dict[tuple[object, object], Workload]:
    """One workload for each pool of each queue and tree, and for each resource of each node."""
    found: dict[tuple[object, object], Workload] = {}
    for stay in reversed(stays):
        for account, usage in stay.charges:
            for pool in usage if not account.root.unlisted or account.quotas else ():
                found[account, pool] = found[account.root, pool] = stay.record
        for resource, node, _ in stay.takes:
            found[resource, node] = stay.record
    return found


def _blocker(option: Option, endless: dict[tuple[object, object], Workload]) -> Workload | None:
    """A holder of what is short: of its nodes, or else of quota, in its own queue if possible."""
    pools: list[tuple[object, object]] = [
        (holder, pool)
        for account, usage in option.charges
        for holder in (account, account.root)
        for pool in usage
    ]
    nodes = [
        (pods.resource, min(held))
        for pods in sorted(option.pods, key=lambda pods: pods.miss is None)
        if (held := [node for node in pods.nodes if (pods.resource, node) in endless])
    ]
    lacks_room = any(pods.miss for pods in option.pods)
    keys = [*nodes, *pools] if lacks_room else [*pools, *nodes]
    return next((endless[key] for key in keys if key in endless), None)


def _unknown(
    lane: Lane,
    file: File,
    reasons: dict[File, Sequence[Reason]],
    endless: dict[tuple[object, object], Workload],
    gave_up: bool,
) -> StartEstimate:
    if not file.options:
        return BY_RULES if any(map(waits_for_rules, reasons[file])) else CANNOT_START
    if lane.queueing is Queueing.STRICT and file is not (first := lane.files[0]):
        if not first.options:
            message = f"It is behind {first.waiters[0].record.key}, whose start is unknown."
            return StartEstimate(Basis.UNTIMED_OBSTACLE, message)
        file = first
    if gave_up:
        return _TOO_MUCH
    for option in file.options:
        held = _blocker(option, endless)
        if held and held.status.state is State.EVICTING:
            return StartEstimate(Basis.UNTIMED_OBSTACLE, f"{held.key} is overdue to stop.")
        if held:
            message = f"Work without a time limit, such as {_named(held)}, must end first."
            return StartEstimate(Basis.NO_LIMIT, message)
    return _OTHERS_PODS
