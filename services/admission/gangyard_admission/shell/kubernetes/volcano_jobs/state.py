"""What a job remembers, and its place in the job's status. `_Record` is a stored format."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from itertools import groupby

import msgspec

from gangyard.errors import InvalidInputError
from gangyard.kube.conditions import milliseconds
from gangyard.manifests import Json
from gangyard.manifests.volcano.job.shapes import Action, Event
from gangyard.manifests.volcano.job.spec import Job
from gangyard.model.value import Value

# The one free-form map of the status that Volcano's own CRD keeps.
RECORD_FIELD, RECORD_KEY = "controlledResources", "gangyard.dev/record"
_FORMAT = 1

Place = tuple[str, int]  # A task's name and an index in it.


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    COMPLETING = "Completing"
    COMPLETED = "Completed"
    ABORTING = "Aborting"
    ABORTED = "Aborted"
    TERMINATING = "Terminating"
    TERMINATED = "Terminated"
    FAILED = "Failed"


ACTIVE = (Phase.PENDING, Phase.RUNNING, Phase.RESTARTING)
FINISHED = (Phase.COMPLETED, Phase.TERMINATED, Phase.FAILED)


class Timer(Value, frozen=True):
    """A policy's action that awaits its timeout. An event of the whole job has no task."""

    event: Event
    task: str
    index: int
    action: Action
    due: int


class State(Value, frozen=True):
    """Pods of an earlier `version`, and the `dismissed` ones, are on their way out and don't count.

    `commands`, `generation` and `damaged_at` are the news that has had its effect.
    """

    phase: Phase = Phase.PENDING
    reason: str = ""
    message: str = ""
    since: int = 0
    version: int = 0
    retries: int = 0
    succeeded: frozenset[Place] = frozenset()
    failed: frozenset[Place] = frozenset()
    dismissed: frozenset[str] = frozenset()
    timers: tuple[Timer, ...] = ()
    commands: frozenset[str] = frozenset()
    generation: int = 0
    damaged_at: int | None = None


class _Versioned(msgspec.Struct):
    format: int


class _Record(msgspec.Struct, rename="camel", omit_defaults=True):
    """Each task's indexes are runs: the first and the last of each."""

    format: int
    succeeded: dict[str, list[tuple[int, int]]] = {}
    failed: dict[str, list[tuple[int, int]]] = {}
    dismissed: list[str] = []
    timers: tuple[Timer, ...] = ()
    commands: list[str] = []
    generation: int = 0
    damaged_at: int | None = None


def has_record(status: Json) -> bool:
    return RECORD_KEY in status.get(RECORD_FIELD, {})


def read_state(job: Job, status: Json) -> State:
    """Raises InvalidInputError, since starting afresh would run finished pods again."""
    record, shown = _Record(_FORMAT), status.get("state", {})
    try:
        if has_record(status):
            record = _read_record(status[RECORD_FIELD][RECORD_KEY])
    except msgspec.DecodeError as error:
        raise InvalidInputError(f"status.{RECORD_FIELD}[{RECORD_KEY}]: {error}") from error
    return State(
        Phase(shown.get("phase") or Phase.PENDING),
        shown.get("reason", ""),
        shown.get("message", ""),
        milliseconds(shown.get("lastTransitionTime") or ""),
        status.get("version", 0),
        status.get("retryCount", 0),
        _places(job, record.succeeded),
        _places(job, record.failed),
        frozenset(record.dismissed),
        record.timers,
        frozenset(record.commands),
        record.generation,
        record.damaged_at,
    )


def _read_record(text: str) -> _Record:
    if (found := msgspec.json.decode(text, type=_Versioned).format) != _FORMAT:
        raise InvalidInputError(f"its record has format {found}, of a later Gangyard")
    return msgspec.json.decode(text, type=_Record)


def record_text(state: State) -> str:
    record = _Record(
        _FORMAT,
        _runs(state.succeeded),
        _runs(state.failed),
        sorted(state.dismissed),
        state.timers,
        sorted(state.commands),
        state.generation,
        state.damaged_at,
    )
    return msgspec.json.encode(record).decode()


def _places(job: Job, runs: Mapping[str, list[tuple[int, int]]]) -> frozenset[Place]:
    """Without those that scaling down has taken away."""
    return frozenset(
        (name, index)
        for name, task in job.tasks.items()
        for first, last in runs.get(name, ())
        for index in range(max(first, 0), min(last + 1, task.replicas))
    )


def _runs(places: Iterable[Place]) -> dict[str, list[tuple[int, int]]]:
    runs: dict[str, list[tuple[int, int]]] = {}
    numbered = enumerate(sorted(places))
    for (task, _), group in groupby(numbered, lambda each: (each[1][0], each[1][1] - each[0])):
        indexes = [index for _, (_, index) in group]
        runs.setdefault(task, []).append((indexes[0], indexes[-1]))
    return runs
