"""What a part of the audit reports."""

from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from enum import StrEnum
from typing import NamedTuple


class Drift(StrEnum):
    """The values of a metric's label."""

    BOOKS = "books"
    RECORD = "record"
    RESERVATION = "reservation"
    STALE_OBJECT = "stale_object"
    STALE_CHARGE = "stale_charge"
    UNCHARGED_JOB = "uncharged_job"
    UNCHARGED_POD = "uncharged_pod"


class Suspect(NamedTuple):
    """`evidence` is equal in two rounds only if nothing has moved between them.

    `repair` returns False, having done nothing, if a fresh read does not bear it out. Use that
    may go on has none, and is only counted.
    """

    drift: Drift
    evidence: Hashable
    description: str
    repair: Callable[[], Awaitable[bool]] | None


Search = Callable[[], AsyncIterator[Suspect]]
