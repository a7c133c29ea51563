"""Runs the configured sources beside the publisher."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gangyard.kube.client import Kube
from gangyard.model.topology import TopologyUpdate, TreeRequest
from gangyard.model.topology_settings import LabelSource, TreeSource
from gangyard_topology.shell.publisher import Publisher
from gangyard_topology.shell.sources.followers import (
    DISCOVERED_UFM,
    DISCOVERY,
    Context,
    Follower,
    follower_of,
    origin_of,
)
from gangyard_topology.shell.sources.last_answers import LastAnswers

FIRST_ANSWERS_SECONDS = 2.0
_COALESCE_SECONDS = 0.05


class Sources:
    def __init__(
        self,
        publisher: Publisher,
        sources: Sequence[TreeSource],
        kube: Kube | None,
        data_dir: Path | None,
    ) -> None:
        self._publisher = publisher
        self._sources = {origin_of(source): source for source in sources}
        self._changed = asyncio.Event()
        self._labels: dict[str, Mapping[str, str]] = {}
        self._names_changed = False
        only_labels = all(isinstance(source, LabelSource) for source in sources)
        store = LastAnswers(None if only_labels else data_dir)
        self._context = Context(kube, store, self._changed.set, self._labels)
        self._published: dict[str, list[TreeRequest]] = {}

    async def run(self, open_publisher: Callable[[], None]) -> None:
        """Starts once the nodes are staged. Quick first answers are in the first snapshot."""
        store, extra = self._context.store, [DISCOVERED_UFM] if DISCOVERY in self._sources else []
        try:
            await store.open([*self._sources, *extra])
            self._publisher.publish()
            self._take(self._publisher.snapshot())
            self._publisher.on_delta(self._take)
            self._freeze_names()
            followers = {o: follower_of(s, self._context) for o, s in self._sources.items()}
            async with asyncio.TaskGroup() as group:
                for follower in followers.values():
                    group.create_task(follower.run())
                with suppress(TimeoutError):
                    async with asyncio.timeout(FIRST_ANSWERS_SECONDS):
                        while not all(follower.asked for follower in followers.values()):
                            await self._changed.wait()
                            self._changed.clear()
                await self._publish(followers)
                open_publisher()
                while True:
                    await self._changed.wait()
                    await asyncio.sleep(_COALESCE_SECONDS)
                    await self._publish(followers)
        finally:
            await store.close()

    async def _publish(self, followers: Mapping[str, Follower]) -> None:
        self._changed.clear()
        self._freeze_names()
        for origin, follower in followers.items():
            requests = await follower.requests()
            if requests != self._published.get(origin):
                self._published[origin] = requests
                self._publisher.stage_trees(origin, requests)
                self._publisher.publish()

    def _take(self, update: TopologyUpdate) -> None:
        gone = set(update.removed_nodes)
        if update.snapshot:
            gone = self._labels.keys() - {node.name for node in update.nodes}
        for name in gone:
            del self._labels[name]
            self._names_changed = True
            self._changed.set()
        for node in update.nodes:
            former = self._labels.get(node.name)
            self._labels[node.name] = node.labels
            self._names_changed |= former is None
            if former is None or former.keys() != node.labels.keys():
                self._changed.set()

    def _freeze_names(self) -> None:
        if self._names_changed:
            self._context.names, self._names_changed = frozenset(self._labels), False
