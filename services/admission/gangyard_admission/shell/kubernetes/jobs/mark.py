"""The annotation on a job that may have pods. This is a stored format."""

import msgspec

from gangyard.kube.labels import STARTED_ANNOTATION
from gangyard.manifests import Json
from gangyard.manifests.paths import read, written
from gangyard.model.value import Value
from gangyard_admission.shell.kubernetes.edits import Edit, undone

_PATH = ("metadata", "annotations", STARTED_ANNOTATION)


class Mark(Value, frozen=True):
    """The reservation that it runs under, none once it is being stopped, and what we changed.

    On a pod, `shape` is its `editable_shape` from before those changes. On a job that Kueue
    started, it is its `outline` as we adopted it.
    """

    reservation: str = ""
    edits: tuple[Edit, ...] = ()
    shape: Json | None = None


def read_mark(job: Json) -> Mark | None:
    text = read(job, _PATH)
    try:
        return None if text is None else msgspec.json.decode(text, type=Mark)
    except msgspec.DecodeError:
        return Mark()


def with_mark(job: Json, mark: Mark) -> Json:
    marked: Json = written(job, _PATH, msgspec.json.encode(mark).decode())
    return marked


def original(job: Json) -> Json:
    """The job as its user wrote it."""
    mark = read_mark(job)
    return job if mark is None else undone(written(job, _PATH, None), mark.edits)
