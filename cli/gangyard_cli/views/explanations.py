"""What `explain` prints: the answer first, and then what backs it."""

import time
from collections.abc import Iterator, Sequence

from google.protobuf.timestamp_pb2 import Timestamp

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.model.queues import queue_title
from gangyard.model.resources import describe_resources, format_amount, is_accelerator
from gangyard.model.wording import counted
from gangyard_cli import terminal
from gangyard_cli.views import estimates
from gangyard_cli.views.cells import other_workload
from gangyard_cli.views.workloads import describe_holdings, obstacle_of, state_of

_SITUATIONS = {
    pb.SITUATION_NEVER_STARTS: "Can never start",
    pb.SITUATION_HELD: "Held",
    pb.SITUATION_RUNNING: "Running",
    pb.SITUATION_STOPPING: "Being evicted",
}
_STAGES = {
    pb.POD_STAGE_NOT_CREATED: "not created",
    pb.POD_STAGE_GATED: "gated",
    pb.POD_STAGE_UNBOUND: "not bound to a node",
    pb.POD_STAGE_STARTING: "starting",
    pb.POD_STAGE_NOT_READY: "running but not ready",
    pb.POD_STAGE_READY: "ready",
    pb.POD_STAGE_SUCCEEDED: "succeeded",
    pb.POD_STAGE_FAILED: "failed",
}
_SHIELDS = {
    pb.SHIELD_NOT_ENOUGH: "it would not be enough",
    pb.SHIELD_POLICY: "the preemption policy forbids it",
    pb.SHIELD_PRIORITY: "its priority is not lower",
    pb.SHIELD_WITHIN_QUOTA: "its queue is within its quota",
    pb.SHIELD_WOULD_BORROW: "this queue would be borrowing",
    pb.SHIELD_SHARES: "shares are on its side",
    pb.SHIELD_UNRELATED: "it is outside the cohort",
    pb.SHIELD_NOT_PREEMPTABLE: "it is not preemptable",
    pb.SHIELD_MIN_RUN_TIME: "it is in its minimum run time",
    pb.SHIELD_STOPPING: "it is stopping already",
}
_GROUNDS = {
    "InClusterQueue": "which outranked it in their queue",
    "InCohortReclamation": "which took back quota that this one's queue had borrowed",
    "InCohortReclaimWhileBorrowing": "which outranked it while both queues borrowed",
    "InCohortFairSharing": "whose queue had less than its fair share",
}
_HOLDER_HEADER = ("HOLDER", "QUEUE", "PRIORITY", "HOLDS", "ENDS", "NOT PREEMPTED BECAUSE")
_OTHER_REASONS_SHOWN = 6


def show(answer: pb.ExplainWorkloadResponse) -> None:
    terminal.say_all(_summary(answer))
    for at_once, effect in ((True, "let it start"), (False, "help, but not start it now")):
        group = [each for each in answer.remedies if each.at_once == at_once]
        title = f"{'Any one of these' if len(group) > 1 else 'This'} would {effect}:"
        _section(title, _remedies(group, answer))
    # In shadow mode none is tried for one that would start, or that is behind such a one.
    is_due = answer.binding_reason.obstacle in (pb.OBSTACLE_WOULD_START, pb.OBSTACLE_BEHIND)
    if answer.position and not (answer.remedies or answer.incomplete or is_due):
        terminal.say_all(["", "No single change that was tried would let it start."])
    if answer.holders:
        terminal.say()
        terminal.table(_HOLDER_HEADER, (_holder_row(each, answer) for each in answer.holders))
        more = [f"And {answer.more_holders:,} more."] * bool(answer.more_holders)
        marked = ["* must end for it to start."] * any(each.must_end for each in answer.holders)
        terminal.say_all([" ".join(marked + more)] * bool(marked or more))
    _section("Other reasons:", _other_reasons(answer))
    _section("Evictions, latest first:", _evictions(answer.workload))
    if answer.incomplete:
        terminal.note("The search for holders and remedies was cut short; there may be more.")


def gist(answer: pb.ExplainWorkloadResponse) -> object:
    """Differs between two brief answers if there is news."""
    workload, reason = answer.workload, answer.binding_reason
    pods = [(each.stage, each.reason, each.count) for each in answer.pods]
    shortage = reason.quota.resource, reason.quota.available, reason.room.fitting_pods
    standing = answer.situation, workload.state, answer.position, reason.obstacle
    return workload.uid, workload.attempt, standing, shortage, pods


def _section(title: str, lines: Iterator[str]) -> None:
    if listed := [f"  {line}" for line in lines]:
        terminal.say_all(["", title, *listed])


def _summary(answer: pb.ExplainWorkloadResponse) -> Iterator[str]:
    workload, situation = answer.workload, answer.situation
    standing = _SITUATIONS.get(situation) or state_of(workload)
    if situation == pb.SITUATION_STARTING and workload.state == pb.WORKLOAD_STATE_ADMITTED:
        standing = "Admitted, but not running,"
    in_line = answer.position and situation != pb.SITUATION_NEVER_STARTS
    where = f" in {queue_title(answer.cluster_queue)}" if answer.cluster_queue else ""
    place = f", number {answer.position:,} in line" if in_line else ""
    yield f"Workload {workload.namespace}/{workload.name}: {standing}{where}{place}"
    if answer.HasField("binding_reason"):
        yield f"  {_reason(answer.binding_reason)}"
    if answer.HasField("room_without_workloads"):
        room = answer.room_without_workloads
        yield (
            "  Pods that Gangyard did not admit are in the way: with every workload ended, there "
            f"would be room for only {room.fitting_pods} of the {room.needed_pods} pods of "
            f"{room.pod_set}."
        )
    yield from (f"  {line}" for line in _progress(answer))
    yield from describe_holdings(workload)
    if answer.ahead:
        names = [
            f"{other_workload(w.namespace, w.name)} "
            f"(priority {w.priority}{', can never start' * w.never_starts})"
            for w in answer.ahead
        ]
        more = answer.position - 1 - len(names)
        yield f"  Ahead of it: {', '.join(names)}" + f" and {more:,} more" * (more > 0)
    if workload.HasField("start_estimate") and situation != pb.SITUATION_NEVER_STARTS:
        yield f"  {estimates.sentence(workload.start_estimate)}"
    if siblings := answer.sibling_workloads:
        more = len(siblings) - 3
        yield f"  Its job also has {', '.join(siblings[:3])}" + f" and {more:,} more" * (more > 0)


def _progress(answer: pb.ExplainWorkloadResponse) -> Iterator[str]:
    workload = answer.workload
    if answer.situation == pb.SITUATION_HANDED_OVER:
        yield "Its quota and nodes are granted. Its client starts it; Gangyard sees no pods of it."
    for pods in answer.pods:
        stage = _STAGES.get(pods.stage, "in another stage")
        reason = f" ({pods.reason})" if pods.reason else ""
        detail = ": ".join(filter(None, (pods.example, pods.message))) if pods.message else ""
        yield f"{counted(pods.count, 'pod')} {stage}{reason}. {detail}".rstrip()
    if answer.HasField("ready_deadline"):
        need = "new nodes" if workload.admission.HasField("damage_time") else "to be ready"
        yield f"Its pods need {need} {_by(answer.ready_deadline)}, or it is evicted."
    if workload.eviction.HasField("checkpoint_deadline"):
        yield f"It runs on to save its work, {_by(workload.eviction.checkpoint_deadline)}."
    elif workload.state == pb.WORKLOAD_STATE_EVICTING:
        yield f"It must have stopped {_by(workload.eviction.deadline)}."


def _by(at: Timestamp) -> str:
    left = at.seconds - time.time()
    return f"by {estimates.clock(at)} ({f'in {terminal.duration(left)}' if left > 0 else 'passed'})"


def _reason(reason: pb.WaitReason) -> str:
    return f"{obstacle_of(reason)}: {reason.message}"


def _other_reasons(answer: pb.ExplainWorkloadResponse) -> Iterator[str]:
    others = [each for each in answer.workload.reasons if each != answer.binding_reason]
    if answer.HasField("binding_reason"):
        yield from map(_reason, others[:_OTHER_REASONS_SHOWN])
    if len(others) > _OTHER_REASONS_SHOWN:
        yield f"And {len(others) - _OTHER_REASONS_SHOWN:,} more; -o json lists all."


def _remedies(remedies: Sequence[pb.Remedy], answer: pb.ExplainWorkloadResponse) -> Iterator[str]:
    for remedy in remedies:
        yield f"- {remedy.message}"
        if remedy.change == pb.CHANGE_RESUME_QUEUE:
            kind, *_, name = remedy.queue.split("/")
            namespaced = kind in ("LocalQueue", "NamespaceQueue")
            where = f" -n {answer.workload.namespace}" if namespaced else ""
            yield f"  gangyard resume {kind.lower()}/{name}{where}"


def _holder_row(holder: pb.Holder, answer: pb.ExplainWorkloadResponse) -> Sequence[object]:
    reason = answer.binding_reason
    short = reason.quota.resource or reason.room.scarce_resource
    short = short or next(filter(is_accelerator, sorted(holder.usage)), "")
    if short in holder.usage:
        holds = f"{format_amount(short, holder.usage[short])} {short}"
    else:
        holds = describe_resources(dict(holder.usage))
    left = terminal.duration(holder.end_time.seconds - time.time())
    return (
        other_workload(holder.namespace, holder.name) + " *" * holder.must_end,
        queue_title(holder.cluster_queue).partition(" ")[2] + " (borrows)" * holder.borrows,
        holder.priority,
        holds,
        f"in {left}" if holder.HasField("end_time") else "no limit",
        _SHIELDS.get(holder.shield, ""),
    )


def _evictions(workload: pb.Workload) -> Iterator[str]:
    latest = [workload.eviction] if workload.HasField("eviction") else []
    for eviction in (*latest, *reversed(workload.past_evictions)):
        ago = terminal.duration(time.time() - eviction.evict_time.seconds)
        yield f"{estimates.clock(eviction.evict_time)} ({ago} ago): {_cause(eviction)}"
        if seconds := eviction.lost_gpu_seconds:
            lost = (
                f"{seconds / 3600:,.1f} GPU-hours" if seconds >= 360 else f"{seconds} GPU-seconds"
            )
            yield f"  It lost {lost} of work."


def _cause(eviction: pb.Eviction) -> str:
    if not eviction.HasField("preemptor"):
        return f"{eviction.cause}. {eviction.message}"
    by = eviction.preemptor
    ground = _GROUNDS.get(eviction.ground, "")
    # A guest of a booking goes whatever its rank, and only the message says so.
    if "booked room" in eviction.message or not (ground and by.name):
        return eviction.message
    return (
        f"Preempted by {by.namespace}/{by.name} ({queue_title(by.cluster_queue)}, priority "
        f"{by.priority}), {ground}."
    )
