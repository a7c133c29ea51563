"""Carries out the latest plan. Each write names the version that it was decided on."""

import time
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import NamedTuple, TypeGuard

import structlog

from gangyard.errors import UnavailableError
from gangyard.kube.client import ApiError, Kube, is_overtaken
from gangyard.kube.events import Events
from gangyard.manifests import Json
from gangyard.model.workloads import CheckState, Workload
from gangyard.runtime.clock import now_ms
from gangyard_admission.shell.kubernetes.admission_checks import answer_checks
from gangyard_admission.shell.kubernetes.collection import JsonCollection, delete_object
from gangyard_admission.shell.kubernetes.tpu.answers import answer_of, conditions_of
from gangyard_admission.shell.kubernetes.tpu.metrics import SliceMetrics
from gangyard_admission.shell.kubernetes.tpu.objects import (
    SLICE,
    claiming,
    new_slice,
    read_slice,
    releasing,
)
from gangyard_admission.shell.kubernetes.tpu.state import (
    Action,
    AwaitPods,
    Claim,
    Create,
    Release,
    Remove,
    Slice,
    User,
    Verdict,
)
from gangyard_admission.shell.kubernetes.tpu.stragglers import has_stragglers, occupants
from gangyard_admission.shell.kubernetes.work_queue import WorkQueue
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker

log = structlog.get_logger()

_WORKERS = 8
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.1, 10


class Answer(NamedTuple):
    verdict: Verdict
    checks: tuple[str, ...]
    workload: Workload
    stored: StoredWorkload
    retry_delay_ms: int


_Subject = tuple[str, str]


class Hands:
    """`on_change` is called when `unconfirmed`, `refusals`, `drained` or `occupied` change."""

    def __init__(
        self,
        kube: Kube,
        slices: JsonCollection,
        tracker: Tracker,
        events: Events,
        metrics: SliceMetrics,
        nodes_of: Callable[[Slice], Iterable[str]],
        on_change: Callable[[], None],
    ) -> None:
        self.unconfirmed: dict[str, Create] = {}
        self.refusals: dict[User, str] = {}
        self.drained: set[str] = set()
        self.occupied: dict[str, str] = {}
        self._occupied_since: dict[str, float] = {}
        self._nodes_of = nodes_of
        self._kube, self._slices, self._tracker = kube, slices, tracker
        self._events, self._metrics, self._on_change = events, metrics, on_change
        self._todo: dict[_Subject, Action | Answer] = {}
        self._awaited_since: dict[User, float] = {}
        self._work = WorkQueue(self._do, _WORKERS)

    async def run(self) -> None:
        await self._work.run()

    def follow(self, steps: Iterable[Action | Answer]) -> None:
        """A step that the last plan had too is done, or is being tried again at its own pace."""
        before, self._todo = self._todo, {_subject(step): step for step in steps}
        for subject, step in self._todo.items():
            if before.get(subject) != step:
                self._work.add(subject)
        self._awaited_since = {
            step.user: self._awaited_since.get(step.user, time.monotonic())
            for step in self._todo.values()
            if isinstance(step, AwaitPods)
        }
        for name in list(self.occupied):
            if not _needs_vacancy(self._todo.get(("slice", name))):
                self._set_occupants(name, "")

    async def _do(self, subject: _Subject) -> None:
        step = self._todo.get(subject)
        try:
            if _needs_vacancy(step) and not await self._is_vacant(step):
                return
            match step:
                case Create():
                    await self._create(step)
                case Claim():
                    await self._claim(step)
                case Release():
                    await self._patch(step, releasing(now_ms()))
                case Remove():
                    await self._remove(step)
                case AwaitPods():
                    await self._await_pods(step)
                case Answer():
                    await self._answer(step)
        except (ApiError, UnavailableError) as error:
            if not is_overtaken(error):
                self._metrics.problem(f"{type(step).__name__}Failed")
            raise

    async def _is_vacant(self, step: Claim | Release | Remove) -> bool:
        """Also false if the plan has changed meanwhile."""
        name, subject = step.slice.name, _subject(step)
        pods = await occupants(self._kube, self._nodes_of(step.slice))
        if self._todo.get(subject) != step:
            return False
        self._set_occupants(name, pods)
        if pods:
            self._look_again(subject, time.monotonic() - self._occupied_since[name])
        return not pods

    def _set_occupants(self, name: str, pods: str) -> None:
        if pods == self.occupied.get(name, ""):
            return
        if pods:
            self.occupied[name] = pods
            self._occupied_since.setdefault(name, time.monotonic())
        else:
            del self.occupied[name], self._occupied_since[name]
        self._on_change()

    def _look_again(self, subject: _Subject, waited: float) -> None:
        self._work.add_later(subject, min(_LONGEST_POLL_SECONDS, _FIRST_POLL_SECONDS + waited / 4))

    async def _create(self, create: Create) -> None:
        """It stays `unconfirmed`, and so in every plan, until the API server has said yes or no."""
        self.unconfirmed[create.name] = create
        began = time.monotonic()
        try:
            await self._slices.create(new_slice(create))
        except ApiError as error:
            taken = error.status == HTTPStatus.CONFLICT
            exists = taken and await self._slices.reread(("", create.name))
            del self.unconfirmed[create.name]
            self._on_change()
            if exists:
                return
            if not taken:
                self.refusals[create.user] = str(error)
            raise
        del self.unconfirmed[create.name]
        self._on_change()
        body = self._slices.get("", create.name)
        self._metrics.created(read_slice(body) if body else None, create.reusable, began)
        self._note(create.user, "SliceCreated", f"Created Slice {create.name}")

    async def _claim(self, claim: Claim) -> None:
        await self._patch(claim, claiming(claim))
        if claim.slice.user is None:
            self._metrics.reused()
            self._note(claim.user, "SliceReused", f"Claimed the idle Slice {claim.slice.name}")

    async def _patch(self, step: Claim | Release, changes: Json) -> None:
        await self._slices.patch(("", step.slice.name), changes, version=step.slice.version)

    async def _remove(self, remove: Remove) -> None:
        gone = remove.slice
        if await delete_object(self._kube, SLICE, ("", gone.name), gone.uid, gone.version):
            self._metrics.removed(remove)
            log.info("deleted a Slice", name=gone.name, status=gone.status, why=str(remove.ground))

    async def _await_pods(self, step: AwaitPods) -> None:
        waited = time.monotonic() - self._awaited_since[step.user]
        if await has_stragglers(self._kube, step.user, waited):
            self._look_again(_subject(step), waited)
        else:
            self.drained.add(step.user.reservation)
            self._on_change()

    async def _answer(self, step: Answer) -> None:
        verdict, stored, grant = step.verdict, step.stored, step.workload.status.grant
        answer = answer_of(verdict, step.workload, step.retry_delay_ms)
        answers, conditions = dict.fromkeys(step.checks, answer), conditions_of(verdict, stored)
        if not await answer_checks(self._tracker, self._events, stored, answers, conditions):
            return
        self._metrics.answered(str(answer["state"]))
        if verdict.failure:
            self._metrics.problem(str(verdict.failure))
        elif answer["state"] is CheckState.READY and grant:
            self._metrics.passed(max(0, now_ms() - grant.reserved_at) / 1000)

    def _note(self, user: User, reason: str, message: str) -> None:
        if tracked := self._tracker.named((user.namespace, user.workload)):
            self._events.note(tracked.stored.subject, reason, message)


def _needs_vacancy(step: Action | Answer | None) -> TypeGuard[Claim | Release | Remove]:
    """Whether it removes a Slice or changes its user."""
    if isinstance(step, Claim):
        return step.slice.user is None
    return isinstance(step, Release | Remove)


def _subject(step: Action | Answer) -> _Subject:
    match step:
        case Answer():
            return "workload", step.workload.uid
        case AwaitPods():
            return "pods", step.user.reservation
        case Create():
            return "slice", step.name
    return "slice", step.slice.name
