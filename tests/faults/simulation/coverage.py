"""What a range of seeds must have gone through for its passing to mean anything."""

from tests.faults.simulation.world import CRASH_POINTS

_MESSAGES = (
    "call",
    "answer",
    "capacity event",
    "topology delta",
    "write",
    "write's answer",
    "bind",
    "offer",
    "offer's answer",
    "pod patch",
)

EXPECTED = (
    *map(" ".join, CRASH_POINTS),
    *(f"{kind} {fault}" for kind in _MESSAGES for fault in ("lost", "repeated", "delayed")),
    *(f"{kind} reordered" for kind in ("call", "capacity event", "write")),
    *(f"{kind} event delayed" for kind in ("node", "pod", "record")),
    *(f"{service} pauses" for service in ("admission", "placement", "topology")),
    *(f"node {how}" for how in ("deleted", "not ready", "cordoned")),
    *("write landed after its timeout", "write conflict", "call refused"),
    *("deposed leader's call refused", "late record", "late record reverted"),
    *("quota change", "deletion", "foreign pod", "pod killed", "pod bound"),
    *("offer taken", "offer not taken", "offered pod changed", "offer lapsed under its bind"),
    *("pod patched", "pod bound under an offer"),
    *("start", "start in a Volcano queue", "booking", "growth", "shedding", "repair"),
    *("eviction: Preempted", "eviction: NodeFailures", "eviction: Deactivated", "waiter judged"),
    "vacancies counted",
)


def missing(seen):
    return [each for each in EXPECTED if not seen[each]]
