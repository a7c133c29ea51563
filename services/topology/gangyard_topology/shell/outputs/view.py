"""What an output knows of the feed. It shares the publisher's values, and so costs little."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress

from gangyard.errors import ResyncError
from gangyard.model.topology import Supernode, TopologyUpdate, Tree
from gangyard_topology.shell.publisher import Publisher

Supernodes = dict[str, Supernode]


class View:
    """`reshaped` is set when trees or memberships change, but not for capacity or problems."""

    def __init__(self) -> None:
        self.trees: dict[str, Tree] = {}
        self.reshaped = asyncio.Event()
        self._supernodes: dict[str, Supernodes] = {}

    def supernodes(self, tree: str) -> Supernodes:
        return self._supernodes.get(tree, {})

    async def follow(
        self, publisher: Publisher, on_update: Callable[[TopologyUpdate], None] = lambda _: None
    ) -> None:
        while True:
            with suppress(ResyncError):
                async for update in publisher.watch():
                    self._apply(update)
                    on_update(update)
                    del update  # A snapshot would keep replaced nodes alive.

    def _apply(self, update: TopologyUpdate) -> None:
        if update.snapshot:
            self.trees, self._supernodes = {}, {}
        if update.snapshot or update.trees or update.removed_trees or update.removed_supernodes:
            self.reshaped.set()
        for tree, name in update.removed_supernodes:
            del self._supernodes[tree][name]
        for name in update.removed_trees:
            del self.trees[name]
            self._supernodes.pop(name, None)
        self.trees |= {tree.name: tree for tree in update.trees}
        for new in update.supernodes:
            siblings = self._supernodes.setdefault(new.tree, {})
            old, siblings[new.name] = siblings.get(new.name), new
            if not old or _shape(old) != _shape(new):
                self.reshaped.set()


def _shape(supernode: Supernode) -> object:
    return supernode.tier, supernode.nodes, supernode.children


def top_down(supernodes: Supernodes) -> Iterator[tuple[Supernode, str | None]]:
    """Each supernode with the name of its parent, which has come before it."""
    children = {child for supernode in supernodes.values() for child in supernode.children}
    pending: list[tuple[str, str | None]] = [(n, None) for n in supernodes if n not in children]
    while pending:
        name, parent = pending.pop()
        yield supernodes[name], parent
        pending += ((child, name) for child in supernodes[name].children)
