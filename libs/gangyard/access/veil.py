"""Takes other namespaces' names out of answers. Their amounts and queues stay."""

import re
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, TypeVar

from google.protobuf.message import Message
from msgspec.structs import replace

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.model.queues import shared_key
from gangyard.model.reasons import Obstacle, Reason
from gangyard.model.settings import Settings
from gangyard.model.workloads import Eviction, Preemptor, WorkloadStatus

Answer = TypeVar("Answer")

_KEY = r"(?P<namespace>[a-z0-9-]+)/[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?"
_LABELS = r"(?: \([^()]*=[^()]*\))?"
_TITLED = re.compile(rf"\b(?P<title>[Ww]orkload|NamespaceQueue) {_KEY}{_LABELS}")
_BARE = re.compile(rf"(?<![\w./-]){_KEY}")
_POD = re.compile(r"a pod \((?:namespace (?P<namespace>[a-z0-9-]+), )?[^()]*UID [^()]*\)")
_STAND_INS = {
    "workload": "a workload of another namespace",
    "Workload": "A workload of another namespace",
    "NamespaceQueue": "another namespace's NamespaceQueue",
    "pod": "a pod of another namespace",
}
# These put "workload" before every workload that they name, and may quote resources and labels
# that look like one, such as rdma/hca.
_TITLING = frozenset(
    (
        *(Obstacle.QUOTA, Obstacle.ROOM, Obstacle.RESOURCE_NOT_COVERED),
        *(Obstacle.FLAVOR_MISMATCH, Obstacle.UNSUPPORTED, Obstacle.ADMISSION_CHECKS),
        *(Obstacle.BEHIND, Obstacle.BOOKED, Obstacle.NAMESPACE_NOT_ALLOWED),
    )
)
_TITLING_ON_WIRE = frozenset(pb.Obstacle.Value(f"OBSTACLE_{each.name}") for each in _TITLING)
# Advice that its reader can't follow, if the workload is another namespace's.
_FOR_ADMINS = {
    "never start: cancel or change that one": "never start: ask an admin to cancel or change it",
    "Wait for, or end, ": "Wait for, or ask an admin to end, ",
    "Cancel or change ": "Ask an admin to cancel or change ",
}


class Veil:
    _stand_ins = _STAND_INS

    def __init__(self, visible: Collection[str]) -> None:
        self._visible = visible

    def over(self, answer: Answer) -> Answer:
        """A copy, since other callers may share the answer."""
        if not (isinstance(answer, Message) and _concerns(answer.DESCRIPTOR)):
            return answer
        copy: Any = type(answer)()
        copy.CopyFrom(answer)
        self._walk(copy)
        return copy  # type: ignore[no-any-return]

    def sentence(self, text: str, *, bare: bool = False) -> str:
        """With `bare`, every NAMESPACE/NAME counts as a workload, whatever precedes it."""
        if "UID " in text:
            text = _POD.sub(lambda found: self._kept(found, "pod"), text)
        if "/" not in text:
            return text
        shown = _TITLED.sub(lambda found: self._kept(found, found["title"]), text)
        shown = _BARE.sub(self._bare, shown) if bare else shown
        for advice, instead in _FOR_ADMINS.items() if shown != text else ():
            shown = shown.replace(advice, instead)
        return shown

    def explain(self, reason: Reason) -> str:
        return self.sentence(reason.explain(), bare=reason.kind not in _TITLING)

    def status(self, status: WorkloadStatus) -> WorkloadStatus:
        """Victims' UIDs stay, since a restart needs them."""
        if not (status.eviction or status.past_evictions):
            return status
        return replace(
            status,
            eviction=status.eviction and self._eviction(status.eviction),
            past_evictions=tuple(map(self._eviction, status.past_evictions)),
        )

    def _eviction(self, eviction: Eviction) -> Eviction:
        if (by := eviction.by) and by.namespace not in self._visible:
            queue = "" if "/" in shared_key(by.cluster_queue) else by.cluster_queue
            by = Preemptor("", "", "", queue, by.priority)
        return replace(eviction, message=self.sentence(eviction.message), by=by)

    def _bare(self, found: re.Match[str]) -> str:
        return self._kept(found, "workload" if found.start() else "Workload")

    def _kept(self, found: re.Match[str], title: str) -> str:
        return found[0] if found["namespace"] in self._visible else self._stand_ins[title]

    def _walk(self, message: Any) -> None:
        descriptor = message.DESCRIPTOR
        if edit := _EDITS.get(descriptor.name):
            edit(self, message)
        for name, repeated in _ways_down(descriptor):
            if repeated:
                for each in getattr(message, name):
                    self._walk(each)
            elif message.HasField(name):
                self._walk(getattr(message, name))

    def _other_workload(self, message: Any) -> None:
        if message.namespace in self._visible:
            return
        fields = message.DESCRIPTOR.fields_by_name
        for name in filter(fields.__contains__, ("namespace", "name", "uid")):
            message.ClearField(name)
        if "cluster_queue" in fields and "/" in shared_key(message.cluster_queue):
            message.ClearField("cluster_queue")

    def _reason(self, reason: pb.WaitReason) -> None:
        bare = reason.obstacle not in _TITLING_ON_WIRE
        reason.message = self.sentence(reason.message, bare=bare)

    def _room(self, room: Any) -> None:
        room.advice, room.problem = self.sentence(room.advice), self.sentence(room.problem)

    def _estimate(self, estimate: pb.StartEstimate) -> None:
        estimate.message = self.sentence(estimate.message, bare=True)

    def _message(self, message: Any) -> None:
        message.message = self.sentence(message.message)

    def _remedy(self, remedy: pb.Remedy) -> None:
        remedy.message = self.sentence(remedy.message, bare=bool(remedy.workloads))
        remedy.workloads[:] = [
            key if key.partition("/")[0] in self._visible else "" for key in remedy.workloads
        ]

    def _warnings(self, answer: Any) -> None:
        answer.warnings[:] = list(map(self.sentence, answer.warnings))

    def _queue_summary(self, summary: Any) -> None:
        summary.inactive_message = self.sentence(summary.inactive_message)

    def _volcano_queues(self, page: pb.ListVolcanoQueuesResponse) -> None:
        queues = page.volcano_queues
        shown = [each for each in queues if not each.namespace or each.namespace in self._visible]
        if len(shown) < len(queues):
            # NamespaceQueues come last, and a token spells the key at which its page ended.
            page.CopyFrom(pb.ListVolcanoQueuesResponse(volcano_queues=shown))


class _Nameless(Veil):
    _stand_ins = {
        "workload": "another workload",
        "Workload": "Another workload",
        "NamespaceQueue": "a NamespaceQueue",
        "pod": "another pod",
    }


class _Lifted(Veil):
    def sentence(self, text: str, *, bare: bool = False) -> str:
        return text

    def status(self, status: WorkloadStatus) -> WorkloadStatus:
        return status


# For a reader who is not known, and may have claimed any namespace.
NAMELESS: Veil = _Nameless(())
NO_VEIL: Veil = _Lifted(())


def veil_in(settings: Settings, namespace: str) -> Veil:
    """For what is written to a namespace's objects, which its tenants read with kubectl."""
    return Veil((namespace,)) if settings.separates_tenants else NO_VEIL


_EDITS: dict[str, Callable[[Veil, Any], None]] = {
    **dict.fromkeys(("Preemptor", "Victim", "Waiter", "Holder", "Occupant"), Veil._other_workload),
    **dict.fromkeys(("Eviction", "QueueStatus", "Difference"), Veil._message),
    **dict.fromkeys(
        ("SubmitWorkloadResponse", "PreviewWorkloadsResponse", "ApplyResponse"), Veil._warnings
    ),
    "ResumeQueueResponse": Veil._warnings,
    "WaitReason": Veil._reason,
    "RoomShortage": Veil._room,
    "StartEstimate": Veil._estimate,
    "Remedy": Veil._remedy,
    "QueueSummary": Veil._queue_summary,
    "ListVolcanoQueuesResponse": Veil._volcano_queues,
}


@cache
def _ways_down(descriptor: Any) -> list[tuple[str, bool]]:
    """The fields that lead to something to edit, so that the rest costs nothing."""
    return [
        (field.name, field.is_repeated)
        for field in descriptor.fields
        if field.message_type and _concerns(field.message_type)
    ]


def _concerns(descriptor: Any) -> bool:
    return descriptor.name in _EDITS or bool(_ways_down(descriptor))
