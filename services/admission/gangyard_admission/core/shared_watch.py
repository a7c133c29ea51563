"""Finds the SharedQueues whose standing may have changed, without a look at the others."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np

from gangyard_admission.core.branches import Branch
from gangyard_admission.core.quota_tree import Usage

if TYPE_CHECKING:
    from gangyard_admission.core.shared_tree import SharedLeaf, SharedTree


class ShareWatch:
    """For one who remembers whether leaves are within their own shares, with some usage added.

    A share that moves matters only once it passes such an amount.
    """

    def __init__(self, tree: SharedTree, skips_undone: bool = True) -> None:
        """Most charges are undone at once: each miss assumes a grant, and takes it back."""
        self._tree = tree
        self._skips_undone = skips_undone
        tree.watches.append(self)
        self.restart()

    def restart(self) -> None:
        """The tree has a new division, so every leaf is due."""
        division = self._division = self._tree.division
        self.charged = dict.fromkeys(self._tree.leaves)
        self._rounds = division.rounds
        self._leaves: dict[int, SharedLeaf] = {}  # By column.
        # Each leaf's use when it was last taken, and the shares within which nothing changes.
        self._uses: dict[SharedLeaf, Usage] = {}
        self._least = np.zeros_like(division.share.matrix)
        self._most = np.full_like(self._least, division.endless)

    def expect(self, leaf: SharedLeaf, usage: Usage) -> None:
        """Has the leaf taken once its share starts or ceases to cover this on top of its use."""
        division, branch = self._division, leaf.branch
        if branch.division is not division:
            return
        column, shares = division.columns[branch], branch.share
        self._leaves[column] = leaf
        if self._uses.get(leaf) != leaf.used:
            self._uses.pop(leaf, None)
        for (_, resource), amount in usage.items():
            if resource in shares:
                cell, needed = (division.rows[resource], column), branch.use(resource) + amount
                if needed <= shares[resource]:
                    self._least[cell] = max(self._least.item(cell), needed)
                else:
                    self._most[cell] = min(self._most.item(cell), needed - 1)

    def take(self) -> list[SharedLeaf]:
        """Those whose use has changed, or whose share has passed what was expected of it.

        It forgets what was expected of them.
        """
        tree = self._tree
        tree.refresh()
        if tree.charged:
            for watch in tree.watches:
                watch.charged |= tree.charged
            tree.charged = {}
        due = self.charged
        if self._skips_undone:
            due = {leaf: None for leaf in due if self._uses.get(leaf) != leaf.used}
        self.charged, division = {}, self._division
        if self._rounds != division.rounds:
            self._rounds, shares = division.rounds, division.share.matrix
            passed = ((shares < self._least) | (shares > self._most)).any(axis=0)
            due.update((self._leaves[column], None) for column in np.flatnonzero(passed).tolist())
        for leaf in due:
            column = division.columns[leaf.branch]
            self._least[:, column], self._most[:, column] = 0, division.endless
            self._uses[leaf] = dict(leaf.used)
        return list(due)


class Standings:
    """How the branches stand against their own shares."""

    def __init__(self, tree: SharedTree) -> None:
        self._tree = tree
        self._watch = ShareWatch(tree)
        self._restart()

    def borrowers(self) -> Collection[SharedLeaf]:
        """Those with workloads beyond their share that others may reclaim, in no order."""
        self._catch_up()
        return self._borrowers

    def fullness(self) -> Callable[[Branch], float]:
        """The most that each branch uses of its share of any resource."""
        self._catch_up()
        fullness = (self._used / self._division.scale.matrix).max(axis=0, initial=0)
        columns = self._division.columns
        return lambda branch: fullness.item(columns[branch])

    def overreaching(self, bids: Mapping[SharedLeaf, Usage]) -> list[bool]:
        """For each, whether that usage would take it beyond its share."""
        self._catch_up()
        for leaf, usage in bids.items():
            if leaf not in self._verdicts or self._verdicts[leaf][0] is not usage:
                self._verdicts[leaf] = usage, not self._tree.is_within([leaf.branch], usage)
                self._watch.expect(leaf, usage)
        return [self._verdicts[leaf][1] for leaf in bids]

    def _restart(self) -> None:
        self._division = self._tree.division
        self._used = np.zeros(self._division.share.matrix.shape)
        self._borrowers: dict[SharedLeaf, None] = {}
        self._verdicts: dict[SharedLeaf, tuple[Usage, bool]] = {}

    def _catch_up(self) -> None:
        leaves, reclaims = self._watch.take(), self._tree.sharing.reclaim
        if (division := self._tree.division) is not self._division:
            self._restart()
        for leaf in leaves:
            self._verdicts.pop(leaf, None)
            self._borrowers.pop(leaf, None)
            if reclaims and leaf.branch.may_be_reclaimed_from and leaf.borrows(leaf.used):
                self._borrowers[leaf] = None
            self._watch.expect(leaf, {pool: 0 for pool, used in leaf.used.items() if used})
        for branch in {branch: None for leaf in leaves for branch in leaf.branches}:
            self._used[:, division.columns[branch]] = list(map(branch.use, division.rows))
