"""Reconnects for ever, and logs each outage once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import NoReturn

import structlog
from aiokafka.errors import KafkaConnectionError, KafkaError

from gangyard.errors import GangyardError, first_failure

log = structlog.get_logger()

_FIRST_DELAY_SECONDS = 0.1
_LONGEST_DELAY_SECONDS = 5.0
_EXPECTED = (KafkaError, OSError, GangyardError)

Session = Callable[[Callable[[], None]], Awaitable[None]]


class _Outage:
    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.delay = _FIRST_DELAY_SECONDS
        self.complaint: BaseException | None = None
        self._causes: set[type] = set()

    def note(self, error: BaseException) -> None:
        error = first_failure(error)
        if isinstance(error, KafkaConnectionError | TimeoutError):
            error = self.complaint or error
        # A broker that is back but refuses the password is news; one more refusal is not.
        if type(error) not in self._causes:
            self._causes.add(type(error))
            log.warning(
                "can't publish to Kafka; retrying",
                topic=self.topic,
                why=str(error) or "no answer in time",
                exc_info=False if isinstance(error, _EXPECTED) else error,
            )

    def end(self) -> None:
        if self._causes:
            log.info("publishing to Kafka again", topic=self.topic)
        self.complaint = None
        self._causes.clear()
        self.delay = _FIRST_DELAY_SECONDS


_outage: ContextVar[_Outage] = ContextVar("outage")


class _Complaints(logging.Handler):
    """aiokafka logs every retry, and only there names the cause, such as a wrong password."""

    def emit(self, record: logging.LogRecord) -> None:
        if (outage := _outage.get(None)) and isinstance(record.args, tuple):
            for argument in record.args:
                if isinstance(argument, Exception):
                    outage.complaint = argument


logging.getLogger("aiokafka").addHandler(_Complaints(logging.WARNING))


async def keep_connected(topic: str, session: Session) -> NoReturn:
    """Runs `session` again whenever it ends. It calls its argument each time a write succeeds."""
    outage = _Outage(topic)
    _outage.set(outage)
    while True:
        outage.complaint = None
        try:
            await session(outage.end)
        except Exception as error:  # Even a bug in a feed must not stop scheduling.
            outage.note(error)
        await asyncio.sleep(outage.delay)
        outage.delay = min(2 * outage.delay, _LONGEST_DELAY_SECONDS)
