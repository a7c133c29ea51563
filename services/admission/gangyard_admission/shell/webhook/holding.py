"""Holds jobs until they are admitted, and sends their pods to our scheduler."""

from collections.abc import Callable, Iterable

from gangyard.errors import InvalidInputError
from gangyard.kube.labels import RESERVATION_ANNOTATION, ROUTE_BIND, ROUTE_LABEL, ROUTE_PIN
from gangyard.manifests import Defaults, Json, validate_object
from gangyard.manifests.devices import missing_card_counts
from gangyard.manifests.metadata import DEFAULT_QUEUE, QUEUE_LABEL
from gangyard.manifests.paths import Path, read, written
from gangyard.model.devices import VGPU_NUMBER
from gangyard.model.settings import Settings
from gangyard_admission.shell.kubernetes.ancestry import Ancestor, Ancestry
from gangyard_admission.shell.kubernetes.jobs.interface import JobControl
from gangyard_admission.shell.webhook.reviews import Approval

_QUEUE: Path = ("metadata", "labels", QUEUE_LABEL)
_ROUTE: Path = ("metadata", "labels", ROUTE_LABEL)
_RESERVATION: Path = ("metadata", "annotations", RESERVATION_ANNOTATION)
_QUEUE_FIELD = f"metadata.labels[{QUEUE_LABEL}]"


class JobReviewer:
    def __init__(
        self,
        controls: Iterable[JobControl],
        settings: Settings,
        has_default_queue: Callable[[str], bool],
        ancestry: Ancestry | None,
    ) -> None:
        self._controls = {
            (each.definition.kind.api_version, each.definition.kind.kind): each for each in controls
        }
        self._settings = settings
        self._has_default_queue = has_default_queue
        self._ancestry = ancestry
        self._defaults = Defaults(partial=True, job_kinds=settings.job_kinds, tpu=settings.tpu)

    async def labelled(self, job: Json, old: Json | None) -> Approval:
        """For a job that has the queue label, or had it before this update."""
        control, queue = self._control(job), read(job, _QUEUE)
        if control is None:
            return Approval()
        if old is not None and queue == read(old, _QUEUE):
            return await self._rerouted(control, job)
        if why := control.definition.exempt(job):
            return Approval(warnings=[f"{_QUEUE_FIELD}: has no effect: {why}"])
        # By its stored owner: a running job must not shed its queue by taking one.
        if ancestor := await self._ancestor(old or job):
            return Approval() if old else self._as_child(control, job, ancestor)
        if old is not None and not (read(old, control.suspend) and read(job, control.suspend)):
            raise InvalidInputError(
                f"{_QUEUE_FIELD}: can be added, changed or removed only while the "
                f"{job['kind']} is suspended"
            )
        if queue == "":
            raise InvalidInputError(
                f"{_QUEUE_FIELD}: is empty; name a LocalQueue, or drop the label"
            )
        if queue is None:
            return self._release(control, job, old)
        return self._hold(control, job, job, old)

    async def unlabelled(self, job: Json, old: Json | None) -> Approval:
        """For a job in a namespace that opted in, created without the queue label or losing it."""
        control = self._control(job)
        if control is None or control.definition.exempt(job):
            return Approval()
        if read(job, _QUEUE) is not None:
            return Approval()
        if old is not None and read(old, _QUEUE) is None:
            return await self._rerouted(control, job)
        if ancestor := await self._ancestor(old or job):
            return Approval() if old else self._as_child(control, job, ancestor)
        if self._has_default_queue(job["metadata"]["namespace"]):
            return self._hold(control, job, written(job, _QUEUE, DEFAULT_QUEUE), old)
        managed = self._settings.manage_unlabelled_jobs
        return self._hold(control, job, job, old) if managed else Approval()

    async def _rerouted(self, control: JobControl, job: Json) -> Approval:
        """A child must not get past its owner's room by editing its route label."""
        ancestor = await self._ancestor(job)
        return self._as_child(control, job, ancestor) if ancestor else Approval()

    def _control(self, job: Json) -> JobControl | None:
        """None for a kind that only an earlier configuration described."""
        return self._controls.get((job["apiVersion"], job["kind"]))

    async def _ancestor(self, job: Json) -> Ancestor | None:
        return await self._ancestry.of(job) if self._ancestry else None

    def _templates(self, control: JobControl, job: Json) -> list[Path]:
        paths = (e.template_path for e in control.pod_sets(job, self._defaults) if e.in_place)
        return [path for path in paths if read(job, path)]

    def _hold(self, control: JobControl, given: Json, job: Json, old: Json | None) -> Approval:
        """Should someone unsuspend it, its pods come to us, and have no reservation to bind by."""
        warnings = validate_object(job, self._defaults)
        for path in self._templates(control, job):
            if not _is_frozen(control, old):
                job = written(_unrouted(job, path), (*path, *_ROUTE), ROUTE_BIND)
            if old is None:  # A Job's containers can't change later.
                job = with_card_counts(job, path)
        return Approval(json_changes(given, written(job, control.suspend, True)), warnings, job)

    def _as_child(self, control: JobControl, given: Json, ancestor: Ancestor) -> Approval:
        """Anyone can name an owner. So its pods come to us, and get only that owner's room."""
        if ancestor.leaves_pods_to_kube_scheduler:
            return Approval()
        job = given
        for path in self._templates(control, job):
            if read(job, (*path, *_ROUTE)) != ROUTE_PIN:
                job = written(job, (*path, *_ROUTE), ROUTE_BIND)
        return Approval(json_changes(given, job))

    def _release(self, control: JobControl, given: Json, old: Json | None) -> Approval:
        """Gives the pods back to kube-scheduler, since they will never get a reservation."""
        job = given
        for path in self._templates(control, job):
            job = _unrouted(job, path) if read(job, (*path, *_ROUTE)) else job
        if job != given and _is_frozen(control, old):
            raise InvalidInputError(
                f"{_QUEUE_FIELD}: can't be removed until Gangyard has stopped the {job['kind']} "
                "and cleared status.startTime"
            )
        return Approval(json_changes(given, job))


def _unrouted(job: Json, template: Path) -> Json:
    """A copy of a running job would otherwise bring that job's reservation along."""
    for path in ((*template, *_ROUTE), (*template, *_RESERVATION)):
        job = job if read(job, path) is None else written(job, path, None)
    return job


def with_card_counts(job: Json, template: Path) -> Json:
    """The kubelet calls the vGPU plugin only for a container that asks for a number of cards."""
    for index in missing_card_counts(read(job, (*template, "spec")) or {}):
        limits = (*template, "spec", "containers", index, "resources", "limits")
        job = written(job, (*limits, VGPU_NUMBER), "1")
    return job


def _is_frozen(control: JobControl, stored: Json | None) -> bool:
    return stored is not None and control.status_reset({"status": {}} | stored) is not None


def json_changes(before: Json, after: Json, pointer: str = "") -> Json:
    """No mapping is replaced whole unless it is new or loses a key."""
    changes: Json = {}
    for key, value in after.items():
        old, here = before.get(key), f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"
        if isinstance(old, dict) and isinstance(value, dict) and old.keys() <= value.keys():
            changes |= json_changes(old, value, here)
        elif old != value:
            changes[here] = value
    return changes
