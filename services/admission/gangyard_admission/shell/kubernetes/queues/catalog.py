"""Follows every kind that shapes a decision, and passes it to the core or to the defaults."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

import structlog
from msgspec.structs import replace

from gangyard.errors import InvalidInputError, NotFoundError, UnavailableError
from gangyard.kube.client import ApiError, Kube
from gangyard.kube.events import Events, Subject
from gangyard.manifests import (
    KINDS,
    Defaults,
    DefaultsSource,
    Entry,
    Json,
    ObjectRef,
    translate_object,
)
from gangyard.manifests.claims import CLAIM_TEMPLATE
from gangyard.manifests.metadata import DEFAULT_QUEUE
from gangyard.manifests.provisioning import PROVISIONING_CONFIG
from gangyard.manifests.training_runtimes import RUNTIME_KINDS
from gangyard.manifests.volcano.queue_family import QueueFamily
from gangyard.manifests.volcano.queues import (
    BUILT_IN_QUEUES,
    CLOSED_BY_PARENT_ANNOTATION,
    CLOSING,
    OPEN,
    SHARED_QUEUE_KINDS,
    is_closed_itself,
    ref_of_key,
    refuse_strays,
    unreadable_queue,
)
from gangyard.model.queues import (
    ClusterQueue,
    Flavor,
    Namespace,
    Policy,
    SharedQueue,
    StopPolicy,
    Timing,
)
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.collection import JsonCollection, key_of
from gangyard_admission.shell.kubernetes.refusals import refusal

log = structlog.get_logger()

DEFAULTS_KINDS = (
    *("WorkloadPriorityClass", "PriorityClass"),
    *("LimitRange", "RuntimeClass", CLAIM_TEMPLATE, *RUNTIME_KINDS),
)
_POLICY_KINDS = (
    *("ResourceFlavor", "ClusterQueue", "Cohort"),
    *("LocalQueue", "AdmissionCheck", "Namespace"),
    *SHARED_QUEUE_KINDS,
)
# Claim templates are not served before Kubernetes 1.34.
_OPTIONAL_KINDS = (CLAIM_TEMPLATE, *RUNTIME_KINDS, *SHARED_QUEUE_KINDS)
_BUILT_IN = {ref_of_key(queue.key): queue for queue in BUILT_IN_QUEUES}


class Catalog:
    """`faults` says why an object could not be read."""

    def __init__(self, kube: Kube, engine: Engine, events: Events) -> None:
        settings = engine.core.settings
        self.defaults = Defaults(job_kinds=settings.job_kinds, tpu=settings.tpu)
        self.defaults_revision = 0
        self.faults: dict[ObjectRef, str] = {}
        self.expected: list[SharedQueue] = []  # Of the applies that are under way.
        self.collections = {
            kind: JsonCollection(
                kube, KINDS[kind], self._on_change, optional=kind in _OPTIONAL_KINDS
            )
            for kind in (*_POLICY_KINDS, *DEFAULTS_KINDS, PROVISIONING_CONFIG)
        }
        self._engine = engine
        self._events = events
        self._values: dict[ObjectRef, Policy | DefaultsSource] = dict(_BUILT_IN)
        self._listeners: dict[str, list[Callable[[ObjectRef], None]]] = defaultdict(list)

    async def run(self) -> None:
        for ref, queue in _BUILT_IN.items():
            self._pass_on(ref, None, queue)
        async with asyncio.TaskGroup() as group:
            for collection in self.collections.values():
                group.create_task(collection.run())

    async def synced(self) -> None:
        for collection in self.collections.values():
            await collection.synced.wait()

    def listen(self, kinds: tuple[str, ...], listener: Callable[[ObjectRef], None]) -> None:
        for kind in kinds:
            self._listeners[kind].append(listener)

    def body(self, ref: ObjectRef) -> Json | None:
        return self.collections[ref.kind].get(ref.namespace, ref.name)

    def flavor(self, name: str) -> Flavor | None:
        value = self._values.get(ObjectRef("ResourceFlavor", "", name))
        return value if isinstance(value, Flavor) else None

    def timing(self, ref: ObjectRef) -> Timing:
        """What a queue itself asks for."""
        value = self._values.get(ref)
        return value.timing if isinstance(value, ClusterQueue | SharedQueue) else Timing()

    def namespace_labels(self, name: str) -> dict[str, str] | None:
        value = self._values.get(ObjectRef("Namespace", "", name))
        return value.labels if isinstance(value, Namespace) else None

    def shared_queues(self) -> list[SharedQueue]:
        return [each for each in self._values.values() if isinstance(each, SharedQueue)]

    def family(self) -> QueueFamily:
        return QueueFamily(self.shared_queues())

    @asynccontextmanager
    async def applying(self, entries: Sequence[Entry]) -> AsyncIterator[None]:
        """Surrounds an `apply`, so that Volcano's queues work in it as they do embedded.

        The webhook judges each by the tree that all of them make, and `status.state` counts.
        """
        queues = [(each, each.value) for each in entries if isinstance(each.value, SharedQueue)]
        self.expected += (queue for _, queue in queues)
        try:
            yield
        finally:
            for _, queue in queues:
                self.expected.remove(queue)
        for entry, queue in queues:
            if entry.body.get("status", {}).get("state"):
                try:
                    await self.set_closed(entry.ref, queue.closed)
                except ApiError as error:
                    raise refusal(error, entry.where("status.state")) from error

    async def set_stop(self, ref: ObjectRef, stop: StopPolicy) -> bool:
        """Whether that changed the queue. The core hears of it at the start of the next turn."""
        queues, key = self.collections[ref.kind], (ref.namespace, ref.name)
        try:
            if not (await queues.reread(key) and (body := self.body(ref))):
                raise NotFoundError(f"the cluster has no {ref}")
            if ref.kind in SHARED_QUEUE_KINDS:
                closed = stop is not StopPolicy.NONE
                await self.set_closed(ref, closed)
                return is_closed_itself(body) != closed
            if body.get("spec", {}).get("stopPolicy", StopPolicy.NONE) == stop:
                return False
            await queues.patch(key, {"spec": {"stopPolicy": stop}})
        except ApiError as error:
            raise refusal(error, str(ref)) from error
        return True

    async def set_closed(self, ref: ObjectRef, closed: bool) -> None:
        """As its own state, whatever its parent's is."""
        body, queues = self.body(ref), self.collections[ref.kind]
        if body is None or is_closed_itself(body) == closed:
            return
        if CLOSED_BY_PARENT_ANNOTATION in body["metadata"].get("annotations", {}):
            unmarked = {"metadata": {"annotations": {CLOSED_BY_PARENT_ANNOTATION: None}}}
            await queues.patch(key_of(body), unmarked)
        await queues.patch(
            key_of(body), {"status": {"state": CLOSING if closed else OPEN}}, "status"
        )

    async def has_queue(self, namespace: str, name: str) -> bool:
        return bool(name) and await self._has(ObjectRef("LocalQueue", namespace, name))

    async def has_shared_queue(self, key: str) -> bool:
        return ref_of_key(key) in _BUILT_IN or await self._has(ref_of_key(key))

    async def _has(self, ref: ObjectRef) -> bool:
        """Asks the API server before saying no: the watch may be behind."""
        queues, key = self.collections[ref.kind], (ref.namespace, ref.name)
        try:
            return queues.get(*key) is not None or await queues.reread(key)
        except ApiError as error:
            raise refusal(error, str(ref)) from error

    def has_default_queue(self, namespace: str) -> bool:
        queues = self.collections["LocalQueue"]
        if not queues.synced.is_set():
            # To answer no would let a Job past its queue.
            raise UnavailableError("Gangyard is starting")
        return queues.get(namespace, DEFAULT_QUEUE) is not None

    def _on_change(self, old: Json | None, new: Json | None) -> None:
        body = new or old
        assert body is not None
        ref = ObjectRef(body["kind"], *key_of(body))
        self.faults.pop(ref, None)
        before = self._values.get(ref)
        value = self._read(ref, new) if new else _BUILT_IN.get(ref)
        if value is None:
            self._values.pop(ref, None)
        else:
            self._values[ref] = value
        if value != before:
            self._pass_on(ref, before, value)
        for listener in self._listeners[ref.kind]:
            listener(ref)

    def _read(self, ref: ObjectRef, body: Json) -> Policy | DefaultsSource | None:
        try:
            if ref.kind in SHARED_QUEUE_KINDS:
                refuse_strays(ref, body)
            value = translate_object(body, self.defaults)
        except InvalidInputError as error:
            log.warning("can't read an object", error=str(error))
            self.faults[ref] = str(error)
            self._events.warn(Subject.of(body), "Misconfigured", str(error))
            last = self._values.get(ref)
            if ref.kind in SHARED_QUEUE_KINDS:
                assert last is None or isinstance(last, SharedQueue)
                return unreadable_queue(ref, body, last, str(error))
            if ref.kind != "ClusterQueue":
                return None
            # It admits no more, but what runs in it must still count in its cohort.
            parent = body.get("spec", {}).get("cohortName", "")
            last = last if isinstance(last, ClusterQueue) else ClusterQueue(ref.name, parent=parent)
            return replace(last, stop=StopPolicy.HOLD)
        assert isinstance(value, Policy | DefaultsSource)
        return value

    def _pass_on(
        self,
        ref: ObjectRef,
        before: Policy | DefaultsSource | None,
        value: Policy | DefaultsSource | None,
    ) -> None:
        core = self._engine.core
        if isinstance(value, Policy):
            self._engine.post(partial(core.apply, value))
        elif isinstance(before, Policy):
            self._engine.post(partial(core.remove, before))
        else:
            self.defaults_revision += 1
            if value is None:
                self.defaults.remove(ref)
            else:
                self.defaults.apply(value)
