"""Kubernetes Events. They are a courtesy: repeats are counted, and a flood is dropped."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Container
from typing import NamedTuple

import structlog

from gangyard.errors import UnavailableError
from gangyard.kube.client import APPLY_PATCH, ApiError, Kube, api_path
from gangyard.kube.conditions import timestamp
from gangyard.kube.rate_limit import RateLimit
from gangyard.manifests import Json
from gangyard.runtime.clock import now_ms

log = structlog.get_logger()

# The API server keeps an Event for an hour, unless its --event-ttl says otherwise.
RENEWAL_SECONDS = 45 * 60

_PER_SECOND = 10
_MAX_UNSENT = 500
_MAX_REMEMBERED = 5000
_MAX_MESSAGE = 1024
_SOURCE = "gangyard"


class Subject(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, body: Json) -> "Subject":
        metadata = body["metadata"]
        identity = metadata.get("namespace", ""), metadata["name"], metadata["uid"]
        return cls(body["apiVersion"], body["kind"], *identity)


class _Series(NamedTuple):
    message: str
    times: int
    first_at: int
    last_at: int


_Key = tuple[Subject, str]


class Events:
    """One Event object for each subject and reason, with the latest message.

    `veiled` makes of a namespace and a message what that namespace may read.
    """

    def __init__(
        self, kube: Kube, veiled: Callable[[str, str], str] = lambda _, message: message
    ) -> None:
        self._kube, self._veiled = kube, veiled
        self._series: OrderedDict[_Key, _Series] = OrderedDict()
        self._warnings: OrderedDict[_Key, _Series] = OrderedDict()
        self._notes: OrderedDict[_Key, _Series] = OrderedDict()
        self._stirred = asyncio.Event()

    def note(self, subject: Subject, reason: str, message: str) -> None:
        self._add(self._notes, (subject, reason), message)

    def warn(self, subject: Subject, reason: str, message: str) -> None:
        """Goes ahead of notes. The same warning again is not news, until it is due for renewal."""
        earlier = self._series.get((subject, reason))
        recent = earlier and now_ms() - earlier.last_at < 1000 * (RENEWAL_SECONDS - 1)
        if not (earlier and recent and earlier.message == self._shown(subject, message)):
            self._add(self._warnings, (subject, reason), message)

    def latest(self, uids: Container[str], reasons: Container[str]) -> str:
        """The last message, sent or not, on any of these objects for one of these reasons."""
        for (subject, reason), series in reversed(self._series.items()):
            if subject.uid in uids and reason in reasons:
                return series.message
        return ""

    def latest_of_pod(self, namespace: str, name: str, wanted: str) -> str:
        """As `latest`, for a pod that is gone, so that its UID is not known."""
        for (subject, reason), series in reversed(self._series.items()):
            is_pod = (subject.kind, subject.namespace, subject.name) == ("Pod", namespace, name)
            if is_pod and reason == wanted:
                return series.message
        return ""

    async def post(self, subject: Subject, reason: str, message: str, warning: bool) -> None:
        """Replaces the one Event that says how its subject stands, also one of an earlier run.

        The caller limits the rate. Raises ApiError or UnavailableError.
        """
        series = _Series(self._shown(subject, message), 1, now := now_ms(), now)
        await self._send(subject, reason, "Warning" if warning else "Normal", series, "standing")

    async def run(self, give_way: Callable[[], Awaitable[None]] | None = None) -> None:
        """`give_way` is awaited before each note."""
        limit = RateLimit(_PER_SECOND)
        while True:
            await self._stirred.wait()
            self._stirred.clear()
            while self._warnings or self._notes:
                if give_way and not self._warnings:
                    await give_way()
                await limit.acquire(lazy=False)
                severity = "Warning" if self._warnings else "Normal"
                (subject, reason), series = (self._warnings or self._notes).popitem(last=False)
                try:
                    await self._send(
                        subject, reason, severity, series, f"{reason} {series.first_at}"
                    )
                except (ApiError, UnavailableError) as error:
                    log.debug("an Event was lost", reason=reason, error=str(error))

    def _shown(self, subject: Subject, message: str) -> str:
        return self._veiled(subject.namespace, message)[:_MAX_MESSAGE]

    def _add(self, unsent: OrderedDict[_Key, _Series], key: _Key, message: str) -> None:
        now = now_ms()
        _, times, first_at, _ = self._series.pop(key, ("", 0, now, now))
        message = self._shown(key[0], message)
        unsent[key] = self._series[key] = _Series(message, times + 1, first_at, now)
        for kept, most in ((unsent, _MAX_UNSENT), (self._series, _MAX_REMEMBERED)):
            if len(kept) > most:
                kept.popitem(last=False)
        self._stirred.set()

    async def _send(
        self, subject: Subject, reason: str, severity: str, series: _Series, slot: str
    ) -> None:
        digest = hashlib.sha256(f"{subject.uid} {slot}".encode()).hexdigest()[:16]
        name = f"{subject.name[:200].rstrip('.-')}.{digest}"
        fields = ("apiVersion", "kind", "namespace", "name", "uid")
        body = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name},
            "involvedObject": dict(zip(fields, subject, strict=True)),
            "type": severity,
            "reason": reason,
            "message": series.message,
            "count": series.times,
            "firstTimestamp": timestamp(series.first_at),
            "lastTimestamp": timestamp(series.last_at),
            "source": {"component": _SOURCE},
        }
        await self._kube.call(
            "PATCH",
            api_path("v1", "events", subject.namespace or "default", name),
            body,
            params={"fieldManager": _SOURCE, "force": "true"},
            content_type=APPLY_PATCH,
            lazy=True,
        )
