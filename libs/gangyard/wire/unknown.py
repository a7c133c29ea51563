"""Finds what a newer release has put in a message, which protobuf would skip without a word."""

from collections.abc import Iterable, Iterator, Sized
from itertools import islice
from typing import Any, cast

from google.protobuf.descriptor import EnumDescriptor
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from gangyard.admission.v1.admission_pb2 import ApplyRequest
from gangyard.errors import PreconditionError

# A field with this number or a higher one only informs, so an older release may ignore it.
FIRST_IGNORABLE_FIELD = 1000


def unknown_field(message: Message, most_parts: int | None = None) -> str:
    """Names the first that may not be ignored, or is empty if there is none.

    The search takes Python's time for each part, so it may be bounded. One that is cut short
    refuses the message.
    """
    findings = _findings(message)
    if found := next(filter(None, islice(findings, most_parts)), ""):
        return found
    if next(findings, None) is not None:
        raise PreconditionError(
            f"this {message.DESCRIPTOR.name} has fields of a newer release, and too many parts to "
            "check whether they may be ignored: send a smaller batch, or upgrade the server"
        )
    return ""


def name_of(enum: EnumDescriptor, number: int) -> str:
    """A value that a newer release has added is UNKNOWN."""
    value = enum.values_by_number.get(number)
    return str(value.name) if value else "UNKNOWN"


def _findings(message: Message) -> Iterator[str]:
    """One for each part that is looked at: empty, unless it has such a field."""
    if not _has_unknown_fields(message):
        yield ""
        return
    for unknown in cast(Iterable[Any], UnknownFieldSet(message)):
        matters = unknown.field_number < FIRST_IGNORABLE_FIELD
        yield f"field {unknown.field_number} of {message.DESCRIPTOR.full_name}" if matters else ""
    for part in _parts(message):
        yield from _findings(part)


def _has_unknown_fields(message: Message) -> bool:
    """At any depth. Below, all of it runs in C."""
    if isinstance(message, ApplyRequest):  # Copies of its files would hold the loop for a second.
        return any(len(cast(Sized, UnknownFieldSet(part))) for part in (message, *message.files))
    known = type(message)()
    known.CopyFrom(message)
    known.DiscardUnknownFields()
    return known.ByteSize() != message.ByteSize()


def _parts(message: Message) -> Iterator[Message]:
    for field, value in message.ListFields():
        if not (kind := field.message_type):
            continue
        if not kind.GetOptions().map_entry:
            yield from value if field.is_repeated else (value,)
        elif kind.fields_by_name["value"].message_type:
            yield from value.values()
