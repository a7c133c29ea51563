"""What each part of an uninstall adds to: its steps, and what it leaves to the user."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field

from gangyard.kube.client import Kube
from gangyard.kube.labels import OUR_SCHEDULERS, SCHEDULER_NAME
from gangyard.model.wording import counted
from gangyard_cli.migration.steps import Step

# Names in a note that tells the user to deal with each.
MOST_LISTED = 50


@dataclass
class Plan:
    """A peer that is in the cluster, stopped or not, carries on with what has its names."""

    kube: Kube
    kueue_returns: bool
    volcano_returns: bool
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The UIDs of the pods that its steps so far delete. Later steps don't count them.
    deleted: set[str] = field(default_factory=set)

    @property
    def lost_schedulers(self) -> tuple[str, ...]:
        return (SCHEDULER_NAME,) if self.volcano_returns else OUR_SCHEDULERS

    def add(
        self, due: Collection[object], noun: str, order: str, run: Callable[[], Awaitable[object]]
    ) -> None:
        """No step if nothing is due. `order` has `{}` where "3 pods" goes."""
        if due:
            self.steps.append(Step(order.format(counted(len(due), noun)), run))
