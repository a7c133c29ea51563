"""The condition that holds what Kueue's schema has no field for. This is a stored format.

Its reason is the version. Its message is JSON or, if that is too long, the JSON compressed with
zlib and in base64, continued if need be in the conditions `gangyard.dev/Record-2` and so on.
"""

import base64
import re
import zlib
from collections.abc import Iterable
from itertools import count, takewhile

import msgspec
from msgspec.structs import replace

from gangyard.errors import InvalidInputError, NewerFormatError
from gangyard.kube.conditions import MAX_MESSAGE, Conditions
from gangyard.model.value import Value
from gangyard.model.workloads import PodSet, WorkloadSpec, WorkloadStatus, sizeless
from gangyard_admission.shell.kubernetes.workloads.slots import Slots
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload

RECORD = "gangyard.dev/Record"

_VERSION = "V1"
# Kueue's schema allows 16 conditions, Kueue itself uses up to 8, and the start estimate one.
_MAX_PARTS = 7
_MAX_UNPACKED_BYTES = 16 * 2**20


class Record(Value, frozen=True):
    """`epoch` and `serial` name the write. `status` lacks the nodes, which `admission` has, and
    the holes and seats, which are in `slots`. A booking has its nodes.

    `asked` is a checksum of what the grant was for, and `elastic` the annotation that it was read
    with. `sizes` has each pod set's count, its spare pods and a checksum of the rest, so that a
    change of size alone shows as one. `waiting` is the kind of the reason shown.
    """

    epoch: int
    serial: int
    sequence: int
    status: WorkloadStatus = WorkloadStatus()
    asked: int = 0
    waiting: str = ""
    trace: str = ""
    slots: dict[str, Slots] = {}
    elastic: str = ""
    sizes: dict[str, tuple[int, int, int]] = {}


_decode = msgspec.json.Decoder(Record).decode


def checksum(spec: WorkloadSpec) -> int:
    return zlib.crc32(msgspec.json.encode((spec.queue, spec.pod_sets), order="deterministic"))


def sizes_of(spec: WorkloadSpec) -> dict[str, tuple[int, int, int]]:
    def rest(pod_set: PodSet) -> int:
        asked = spec.queue, spec.shared_queue, spec.affinity, sizeless(pod_set)
        return zlib.crc32(msgspec.json.encode(asked, order="deterministic"))

    return {each.name: (each.count, each.spare, rest(each)) for each in spec.pod_sets}


def write_record(conditions: Conditions, record: Record) -> None:
    encoded, grant = _encoded(record), record.status.grant
    if len(encoded) > _MAX_PARTS * MAX_MESSAGE and record.status.past_evictions:
        record = replace(record, status=replace(record.status, past_evictions=()))
        encoded = _encoded(record)
    if len(encoded) > _MAX_PARTS * MAX_MESSAGE and grant and grant.former_pod_sets:
        # The eviction must be recorded, even if what it stops can't be described in full.
        outlines = tuple(PodSet(each.name, each.count) for each in grant.former_pod_sets)
        status = replace(record.status, grant=replace(grant, former_pod_sets=outlines))
        encoded = _encoded(replace(record, status=status))
    if len(encoded) > _MAX_PARTS * MAX_MESSAGE and record.status.booking:
        # It holds nothing, so the only harm is that it is booked anew after a restart.
        encoded = _encoded(replace(record, status=replace(record.status, booking=None)))
    if len(encoded) > _MAX_PARTS * MAX_MESSAGE:
        raise InvalidInputError(
            f"it takes {len(encoded):,} bytes, and {_MAX_PARTS * MAX_MESSAGE:,} fit"
        )
    for name in _parts(conditions)[1:]:
        del conditions[name]
    text = encoded.decode()
    for index, start in enumerate(range(0, len(text), MAX_MESSAGE)):
        conditions.set(_part(index), True, _VERSION, text[start : start + MAX_MESSAGE])


def read_record(conditions: Conditions) -> Record | None:
    if RECORD not in conditions:
        return None
    if (version := conditions[RECORD]["reason"]) != _VERSION:
        raise InvalidInputError(f"{RECORD} is of version {version}, and this is {_VERSION}")
    text = "".join(conditions[name]["message"] for name in _parts(conditions))
    try:
        if text.startswith("{"):
            return _decode(text)
        return _decode(zlib.decompressobj().decompress(base64.b64decode(text), _MAX_UNPACKED_BYTES))
    except (ValueError, zlib.error) as error:
        raise InvalidInputError(f"{RECORD} can't be read: {error}") from error


def newer_version(conditions: Conditions) -> str:
    """That of a record which a newer release wrote, or else empty."""
    version: str = conditions[RECORD]["reason"] if RECORD in conditions else ""
    return version if version != _VERSION and re.fullmatch(r"V[1-9]\d{0,3}", version) else ""


def refuse_newer_records(workloads: Iterable[StoredWorkload]) -> None:
    """Call before the first write, which would replace what such a record has."""
    found = {each.key: v for each in workloads if (v := newer_version(each.conditions()))}
    if found:
        key, version = min(found.items())
        others = f" (as do {len(found) - 1:,} more)" if len(found) > 1 else ""
        raise NewerFormatError(
            f"workload {'/'.join(key)} has a {RECORD} of version {version}{others}, and this "
            f"Gangyard reads {_VERSION}: run the newer release that wrote it"
        )


def _encoded(record: Record) -> bytes:
    plain = msgspec.json.encode(record)
    return base64.b64encode(zlib.compress(plain)) if len(plain) > MAX_MESSAGE else plain


def _part(index: int) -> str:
    return f"{RECORD}-{index + 1}" if index else RECORD


def _parts(conditions: Conditions) -> list[str]:
    return list(takewhile(conditions.__contains__, map(_part, count())))
