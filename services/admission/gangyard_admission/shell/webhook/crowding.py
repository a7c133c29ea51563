"""Holds what is created through the API server to the limit on waiting workloads."""

from gangyard.manifests import Json
from gangyard.manifests.kueue_groups import group_name
from gangyard_admission.shell.kubernetes.collection import controller_of
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker
from gangyard_admission.shell.waiting_room import WaitingRoom
from gangyard_admission.shell.webhook.reviews import Foreseer


class Crowding:
    def __init__(self, tracker: Tracker, limit: int) -> None:
        self.room = WaitingRoom(limit)
        self._tracker = tracker
        tracker.listeners.append(lambda each: self.room.note(each.durable, each.gone))

    async def review(self, foresee: Foreseer, body: Json) -> list[str]:
        """With `foresee` given, a `Foreseer` that raises LimitError for new work with no room."""
        if self._is_new_work(body):
            self.room.require_room([body["metadata"]["namespace"]])
        return await foresee(body)

    def _is_new_work(self, body: Json) -> bool:
        metadata = body["metadata"]
        # The API server gives the UID after the mutating webhooks, so this is an update.
        if metadata.get("uid") or body["kind"] == "CronJob":
            return False
        if body["kind"] != "Pod":
            return True
        # It may take the place of an evicted pod.
        group = group_name(metadata.get("labels", {}), metadata.get("annotations", {}))
        is_awaited = group and self._tracker.named((metadata["namespace"], group))
        return not (is_awaited or controller_of(metadata))
