"""What the required rules leave a pod set, gathered rule by rule."""

import numpy as np

from gangyard_placement.core.eligibility import Eligible
from gangyard_placement.core.nodes import Ints, Mask
from gangyard_placement.core.rules.chooser import UNLIMITED, Quota, Skew
from gangyard_placement.core.rules.domains import Domains


class Limits:
    """Unless the set has `several` pods, they can't be in each other's way."""

    def __init__(self, eligible: Eligible, several: bool) -> None:
        self.eligible, self.several = eligible, several
        self.problem = ""
        self.per_node: Ints | None = None
        self.per_domain: list[Quota | Skew] = []
        self.together: list[Ints] = []

    def only(self, passing: Mask, cause: str) -> None:
        self.eligible = self.eligible.only(passing, cause)

    def cap(self, most: Ints) -> None:
        self.per_node = most if self.per_node is None else np.minimum(self.per_node, most)

    def quota(self, domains: Domains, most: Ints | int) -> None:
        """Nodes in no domain take any number."""
        if not self.several:
            return
        by_domain = np.full(domains.size, most, np.int64)
        by_domain[domains.nowhere] = UNLIMITED
        self.cap(by_domain[domains.codes])
        if not domains.are_nodes:
            self.per_domain.append(Quota(domains, by_domain))
