"""What a kind of PodGroup must say, beyond any grouping, for its gangs to be adopted."""

from abc import abstractmethod

from gangyard_admission.shell.kubernetes.pod_groups.live import Group
from gangyard_admission.shell.kubernetes.pods.interface import Gang, Grouping


class Groups(Grouping):
    @abstractmethod
    async def survey(self, gang: Gang) -> Group | None:
        """With the pods that no other Workload covers. Raises InvalidInputError."""

    @abstractmethod
    def queued_at(self, gang: Gang) -> int | None:
        """As in Volcano, a gang's place in line goes by the age of its group."""
