"""Answers provisioning checks as any outside controller would: in the Workload's status."""

import asyncio
from collections import defaultdict
from http import HTTPStatus

from gangyard.errors import InvalidInputError, PreconditionError
from gangyard.kube.client import APPLY_PATCH, ApiError, Kube
from gangyard.kube.events import Events
from gangyard.manifests import Json, ObjectRef
from gangyard.manifests.paths import read
from gangyard.manifests.provisioning import PROVISIONING_CONFIG
from gangyard.model.workloads import CheckState, State, is_adopted
from gangyard_admission.shell.kubernetes.admission_checks import (
    OPEN,
    RECHECK_SECONDS,
    answer_checks,
)
from gangyard_admission.shell.kubernetes.collection import (
    JsonCollection,
    Key,
    controller_of,
    delete_object,
    key_of,
    path_of,
)
from gangyard_admission.shell.kubernetes.provisioning.checks import ProvisioningChecks
from gangyard_admission.shell.kubernetes.provisioning.requests import (
    CONSUME_ANNOTATION,
    MANAGED_LABEL,
    POD_TEMPLATE,
    REQUEST,
    Plan,
    plan_request,
    verdict,
)
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.work_queue import WorkQueue
from gangyard_admission.shell.kubernetes.workloads.stored import WORKLOAD
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

_WORKERS = 4


class Provisioner:
    """A request lasts as long as the reservation that it was made for."""

    def __init__(self, kube: Kube, tracker: Tracker, catalog: Catalog, events: Events) -> None:
        self._kube = kube
        self._tracker = tracker
        self._catalog = catalog
        self._events = events
        self._checks = ProvisioningChecks(catalog, lambda: self._requests.served)
        self._requests: JsonCollection = JsonCollection(
            kube,
            REQUEST,
            self._on_request,
            params={"labelSelector": f"{MANAGED_LABEL}=true"},
            optional=True,
            on_served=self._checks.review,
        )
        self._owned: dict[str, set[Key]] = defaultdict(set)  # By the Workload's UID.
        self._work = WorkQueue(self._tend, _WORKERS)
        tracker.listeners.append(self._on_workload)
        catalog.listen(("AdmissionCheck", PROVISIONING_CONFIG), self._on_configuration)

    async def run(self) -> None:
        """Call once the Workloads are listed."""
        await self._checks.needed.wait()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._requests.run())
            await self._requests.synced.wait()
            group.create_task(self._checks.run())
            group.create_task(self._work.run())

    def _on_request(self, old: Json | None, new: Json | None) -> None:
        for request, exists in ((old, False), (new, True)):
            owner = controller_of(request["metadata"]) if request else None
            if request and owner and owner["kind"] == WORKLOAD.kind:
                keys = self._owned[owner["uid"]]
                (keys.add if exists else keys.discard)(key_of(request))
                if not keys:
                    del self._owned[owner["uid"]]
                self._work.add(owner["uid"])

    def _on_workload(self, tracked: Tracked) -> None:
        names = (check.name for check in tracked.durable.status.checks)
        if tracked.uid in self._owned or any(map(self._checks.is_ours, names)):
            self._work.add(tracked.uid)

    def _on_configuration(self, ref: ObjectRef) -> None:
        for tracked in self._tracker:
            self._on_workload(tracked)

    async def _tend(self, uid: str) -> None:
        tracked, kept = self._tracker.get(uid), set()
        if tracked and tracked.durable.status.state in (State.RESERVED, State.ADMITTED):
            if tracked.unwritten or tracked.unheard:
                self._work.add_later(uid, RECHECK_SECONDS)
                return
            stored = tracked.stored
            for name in filter(self._checks.is_ours, stored.checks()):
                kept.add(await self._tend_check(tracked, name))
                if tracked.stored is not stored:
                    return  # The change brings the next call.
        for key in self._owned.get(uid, set()) - kept:
            await self._delete(key)

    async def _tend_check(self, tracked: Tracked, name: str) -> Key | None:
        """Returns the request that it has."""
        workload, stored, config = tracked.durable, tracked.stored, self._checks.config(name)
        entry, state = stored.checks()[name], workload.status.state
        # Kueue numbers its requests differently, and may have made this one.
        consumed = read(entry, ("podSetUpdates", 0, "annotations", CONSUME_ANNOTATION))
        kueues = self._made_by_kueue(tracked, name)
        key = (workload.namespace, consumed) if consumed else kueues
        if config is None or entry["state"] not in OPEN:
            return key
        answer: Json | None
        try:
            plan = plan_request(workload, stored, name, config, self._catalog.flavor)
            if plan is None:
                answer = {"state": CheckState.READY, "message": "It needs no new nodes"}
            elif request := self._requests.get(*(key := key or key_of(plan.request))):
                is_pending = entry["state"] == CheckState.PENDING
                if is_pending and key != kueues and _is_outdated(request, plan):
                    return None
                answer = verdict(request, plan, config, state, entry.get("retryCount", 0))
            else:
                if entry["state"] == CheckState.PENDING:
                    await self._create(tracked, plan)
                return key
        except (ApiError, InvalidInputError, PreconditionError) as error:
            if not (isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT):
                message = f"Can't ask for nodes: {error}"
                self._events.warn(stored.subject, "FailedCreate", message)
                if tracked.stored is stored:
                    await self._answer(tracked, name, {"message": message})
            raise
        if answer:
            await self._answer(tracked, name, answer)
        return key

    def _made_by_kueue(self, tracked: Tracked, check: str) -> Key | None:
        """The latest, unless the retry that it led to has been counted already."""
        if not is_adopted(tracked.durable.status):
            return None
        prefix = f"{tracked.durable.name}-{check}-"
        retries = tracked.stored.checks()[check].get("retryCount", 0)
        numbered = (
            (int(number), key)
            for key in self._owned.get(tracked.uid, ())
            if (number := key[1].removeprefix(prefix)).isdecimal() and int(number) > retries
        )
        return max(numbered, default=(0, None))[1]

    async def _answer(self, tracked: Tracked, name: str, answer: Json) -> None:
        await answer_checks(self._tracker, self._events, tracked.stored, {name: answer})

    async def _create(self, tracked: Tracked, plan: Plan) -> None:
        for template in plan.templates:
            await self._kube.call(
                "PATCH",
                path_of(POD_TEMPLATE, key_of(template)),
                template,
                params={"fieldManager": "gangyard", "force": "true"},
                content_type=APPLY_PATCH,
            )
        await self._requests.create(plan.request)
        message = f"Created {REQUEST.kind} {plan.request['metadata']['name']}"
        self._events.note(tracked.stored.subject, "ProvisioningRequestCreated", message)

    async def _delete(self, key: Key) -> None:
        if request := self._requests.get(*key):
            for pod_set in request["spec"]["podSets"]:
                name = pod_set["podTemplateRef"].get("name", "")
                if name.startswith("ppt-"):
                    await delete_object(self._kube, POD_TEMPLATE, (key[0], name))
            await self._requests.delete(key, request["metadata"]["uid"])


def _is_outdated(request: Json, plan: Plan) -> bool:
    """A request can't be changed, so one made from an earlier configuration is made anew."""
    return bool({"parameters": {}} | request["spec"] != plan.request["spec"])
