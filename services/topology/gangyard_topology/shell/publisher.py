"""Feeds changes to the core, and its deltas to the watchers."""

from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

import structlog

from gangyard.errors import InvalidInputError, ResyncError
from gangyard.manifests import Defaults, Json, Translated, translate_object
from gangyard.model.inventory import Report
from gangyard.model.topology import LabelTree, Node, TopologyUpdate
from gangyard.runtime.feed import Feed
from gangyard.topology.v1 import topology_pb2 as pb
from gangyard.wire.topology import encode_update
from gangyard_topology.core.topology import TopologyCore
from gangyard_topology.shell.warning_log import WarningLog

log = structlog.get_logger()

NODE, TOPOLOGY = "Node", "Topology"

HISTORY_BYTES = 16 * 2**20
# What keeping even the smallest delta costs, beyond its encoded size.
_OVERHEAD_BYTES = 1024
_NO_DEFAULTS = Defaults()


class _Delta(NamedTuple):
    update: TopologyUpdate
    parts: tuple[pb.Update, ...]  # Encoded once for all watchers.


class Publisher:
    """Sources stage changes, and publish them as one delta. Watches may begin once it is open."""

    def __init__(self, epoch: int) -> None:
        self._core = TopologyCore(epoch)
        self._feed: Feed[_Delta] | None = None
        self._staged: dict[tuple[str, str], Node | LabelTree | Report | None] = {}
        self._warnings = WarningLog()

    def open(self) -> None:
        """Starts the history with what is staged: nobody can need the initial load as a delta."""
        self.publish()
        self._feed = Feed(HISTORY_BYTES, self._core.revision)

    def stage(self, kind: str, name: str, value: Translated | None) -> None:
        """`value` is a translated object of `TOPOLOGY_KINDS`, or None for one that is gone."""
        assert isinstance(value, Node | LabelTree | Report | None)
        self._staged[kind, name] = value

    def stage_accepted(self, name: str, body: Json) -> None:
        """Stages an object that can't be refused any more. A malformed one stays as it was."""
        try:
            value = translate_object(body, _NO_DEFAULTS)
        except InvalidInputError as error:
            log.warning("can't use an object", error=str(error))
        else:
            self.stage(body["kind"], name, value)

    def publish(self) -> None:
        staged, self._staged = self._staged, {}
        gone = [key for key, value in staged.items() if value is None]
        update = self._core.apply(
            nodes=(value for value in staged.values() if isinstance(value, Node)),
            trees=(value for value in staged.values() if isinstance(value, LabelTree)),
            removed_nodes=(name for kind, name in gone if kind == NODE),
            removed_trees=(name for kind, name in gone if kind == TOPOLOGY),
            reports={
                key: value
                for key, value in staged.items()
                if key[0] not in (NODE, TOPOLOGY) and isinstance(value, Report | None)
            },
        )
        self._warnings.put("", self._core.inventory.cluster_warnings())
        if update:
            for node in update.nodes:
                self._warnings.put(node.name, node.warnings)
            for name in update.removed_nodes:
                self._warnings.put(name, ())
        if update and self._feed:
            parts = tuple(encode_update(update))
            size = _OVERHEAD_BYTES + sum(part.ByteSize() for part in parts)
            self._feed.publish(_Delta(update, parts), weight=size)

    def snapshot_parts(self) -> Iterable[pb.Update]:
        return encode_update(self._core.snapshot())

    async def watch(self) -> AsyncIterator[TopologyUpdate]:
        snapshot = self._core.snapshot()
        revision = snapshot.revision
        yield snapshot
        del snapshot  # It would keep every replaced node alive for as long as the watch lasts.
        async for _, delta in self._follow(revision):
            yield delta.update

    async def watch_parts(self, after: pb.Revision | None) -> AsyncIterator[pb.Update]:
        if after is None:
            after = pb.Revision(epoch=self._core.epoch, number=self._core.revision)
            for part in self.snapshot_parts():
                yield part
        elif after.epoch != self._core.epoch:
            raise ResyncError(f"epoch {after.epoch} is not the current one; watch from the start")
        async for _, delta in self._follow(after.number):
            for part in delta.parts:
                yield part

    def _follow(self, revision: int) -> AsyncIterator[tuple[int, _Delta]]:
        assert self._feed, "watched before the service was ready"
        return self._feed.follow(revision)
