"""The kinds whose Workloads a controller of ours starts and stops."""

from collections.abc import Callable
from typing import NamedTuple

from gangyard.kube.containment import contained
from gangyard.kube.events import Subject
from gangyard.manifests import Kind
from gangyard.model.workloads import Outcome
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload

# How a Workload's job has ended, if it has, and whether it is ready. Asked once, at first sight.
News = Callable[[Subject, StoredWorkload], tuple[Outcome | None, bool]]
Recogniser = Callable[[StoredWorkload], Subject | None]


class _Owner(NamedTuple):
    kind: Kind
    news: News


class Owners:
    def __init__(self) -> None:
        self._owners: dict[tuple[str, str], _Owner] = {}
        self._recognisers: list[tuple[Recogniser, News | None]] = []
        # For jobs whose place in line goes by their own age, and not by their Workload's.
        self.dates: list[Callable[[Subject], int | None]] = []

    def recognise(self, find: Recogniser, news: News | None = None) -> None:
        """For jobs that no owner reference names. These come first, and have no `Kind`."""
        self._recognisers.append((find, news))

    def register(self, kind: Kind, news: News) -> None:
        """Call before the Workloads are listed."""
        self._owners[kind.api_version, kind.kind] = _Owner(kind, news)

    def job_of(self, stored: StoredWorkload) -> tuple[Subject | None, Kind | None]:
        """The job that a recogniser finds, or else its controller, if that is of a known kind."""
        for find, _ in self._recognisers:
            if job := find(stored):
                return job, None
        for each in stored.metadata.owner_references:
            owner = self._owners.get((each["apiVersion"], each["kind"]))
            if owner and each.get("controller"):
                identity = stored.metadata.namespace, each["name"], each["uid"]
                return Subject(each["apiVersion"], each["kind"], *identity), owner.kind
        return None, None

    def queued_at(self, job: Subject) -> int | None:
        with contained(job.kind):
            return next(filter(None, (date(job) for date in self.dates)), None)
        return None

    def news(self, job: Subject, stored: StoredWorkload) -> tuple[Outcome | None, bool]:
        """A job that can't be read has none, and its Workload is charged all the same."""
        with contained(job.kind):
            return self._ask(job, stored)
        return None, False

    def _ask(self, job: Subject, stored: StoredWorkload) -> tuple[Outcome | None, bool]:
        for find, news in self._recognisers:
            if find(stored):
                return news(job, stored) if news else (None, False)
        return self._owners[job.api_version, job.kind].news(job, stored)
