"""Sums an explanation up: where the workload stands, and the one reason that counts."""

from collections.abc import Sequence
from fractions import Fraction

from gangyard.model.diagnoses import PodsAtStage, PodStage, Situation
from gangyard.model.reasons import Blocked, Impasse, NoRoom, Obstacle, QuotaShort, Reason
from gangyard.model.reports import Explanation
from gangyard.model.workloads import State, in_grace
from gangyard_admission.core.lasting import lasts

_HELD = (Obstacle.QUEUE_STOPPED, Obstacle.QUEUE_INACTIVE, Obstacle.DEACTIVATED)
# Whatever is short, these come first.
OUT_OF_TURN = (Obstacle.BEHIND, Obstacle.PODS_READY)


def situation(explanation: Explanation, pods: Sequence[PodsAtStage] | None) -> Situation:
    status = explanation.workload.status
    if status.state is State.FINISHED:
        return Situation.FINISHED
    if status.state is State.EVICTING or in_grace(status):
        return Situation.STOPPING
    if status.state is State.WAITING:
        if explanation.never_starts:
            return Situation.NEVER_STARTS
        held = any(reason.kind in _HELD for reason in explanation.reasons)
        reason = binding(explanation)
        held |= isinstance(reason, Impasse) or (isinstance(reason, NoRoom) and reason.awaits_nodes)
        return Situation.HELD if held else Situation.WAITING
    if status.state is not State.ADMITTED or (status.grant and status.grant.damaged_at is not None):
        return Situation.STARTING
    if pods is None:
        is_ready = status.readiness and status.readiness.ready
        return Situation.RUNNING if is_ready else Situation.HANDED_OVER
    # A pod that failed has been replaced, or else counts as not created.
    done = (PodStage.READY, PodStage.SUCCEEDED, PodStage.FAILED)
    ready = sum(each.count for each in pods if each.stage is PodStage.READY)
    granted = sum(part.count for part in status.grant.pod_sets) if status.grant else 0
    if 0 < granted <= ready and any(each.spare for each in explanation.workload.spec.pod_sets):
        return Situation.RUNNING  # The others are spare.
    settled = all(each.stage in done for each in pods)
    runs = settled and any(each.stage is not PodStage.FAILED for each in pods)
    return Situation.RUNNING if runs else Situation.STARTING


def binding(explanation: Explanation) -> Reason | None:
    """The worst shortage of the flavor that comes closest, unless something else goes first."""
    reasons = explanation.reasons
    never = explanation.never_starts
    relevant = [each for each in reasons if lasts(each) == never] or reasons
    if first := next((each for each in relevant if each.kind in OUT_OF_TURN), None):
        return first
    worst: dict[tuple[str, ...], QuotaShort | NoRoom] = {}
    for reason in relevant:
        if not isinstance(reason, Blocked):
            flavors = reason.flavors if isinstance(reason, NoRoom) else (reason.flavor,)
            worst[flavors] = max(worst.get(flavors, reason), reason, key=_severity)
    # Placement is asked only about flavors whose quota it can have, if need be by preempting.
    rooms = [each for each in worst.values() if isinstance(each, NoRoom)]
    if worst:
        return min(rooms or worst.values(), key=_lack)
    return relevant[0] if relevant else None


def _severity(reason: QuotaShort | NoRoom) -> tuple[bool, Fraction]:
    return isinstance(reason, NoRoom), _lack(reason)


def _lack(reason: QuotaShort | NoRoom) -> Fraction:
    if isinstance(reason, NoRoom):
        has = reason.fitting_if_idle if lasts(reason) else reason.fitting
    else:
        has = reason.maximum if lasts(reason) else reason.available
    return Fraction(reason.needed - has, max(1, reason.needed))
