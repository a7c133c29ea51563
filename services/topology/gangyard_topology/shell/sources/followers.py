"""One follower for each entry of `topology.sources`: it keeps asking, and says what to publish."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Set
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

from msgspec.structs import replace

from gangyard.errors import InvalidInputError
from gangyard.kube.client import Kube
from gangyard.manifests.tree_sources.discovery import LABEL_ENTRY, UFM_ENTRY
from gangyard.model.fabric import Fabric, SwitchTree
from gangyard.model.topology import TreeRequest
from gangyard.model.topology_settings import (
    Discovery,
    DiscoverySource,
    LabelSource,
    SlurmSource,
    TreeSource,
    UfmSource,
)
from gangyard.runtime.threads import detached
from gangyard_topology.shell.sources import trees
from gangyard_topology.shell.sources.cluster_reads import config_map_watch, read_config_map
from gangyard_topology.shell.sources.files import read_discovery_file, read_slurm
from gangyard_topology.shell.sources.host_names import match_hosts
from gangyard_topology.shell.sources.last_answers import LastAnswers
from gangyard_topology.shell.sources.poller import Poller

Wiring = TypeVar("Wiring", SwitchTree, Fabric)

DISCOVERY, DISCOVERED_UFM = "volcano", "volcano/ufm"


@dataclass
class Context:
    """`labels` are the nodes'. `names` are its keys, and a new object whenever they change."""

    kube: Kube | None
    store: LastAnswers
    on_change: Callable[[], None]
    labels: Mapping[str, Mapping[str, str]]
    names: Set[str] = frozenset()


class Follower(Protocol):
    @property
    def asked(self) -> bool:
        """Whether there has been a first answer, or a first failure."""

    async def run(self) -> None: ...

    async def requests(self) -> list[TreeRequest]: ...


def origin_of(source: TreeSource) -> str:
    """The key of its stored answer."""
    match source:
        case LabelSource():
            return f"labels/{source.tree.name}"
        case SlurmSource():
            return f"slurm/{source.tree}"
        case UfmSource():
            return f"ufm/{source.tree}"
        case DiscoverySource():
            return DISCOVERY


def follower_of(source: TreeSource, context: Context) -> Follower:
    match source:
        case LabelSource():
            return _Labels(source, context)
        case SlurmSource():
            ask = partial(detached, partial(read_slurm, source))
            build = partial(trees.slurm_tree, source)
            return _Wired(origin_of(source), SwitchTree, ask, build, source.interval_ms, context)
        case UfmSource():
            return _ufm(origin_of(source), source, context)
        case DiscoverySource():
            return _Discovered(source, context)


class _Labels:
    asked = True

    def __init__(self, source: LabelSource, context: Context) -> None:
        self._source = source
        self._context = context

    async def run(self) -> None:
        """The core follows the labels itself."""

    async def requests(self) -> list[TreeRequest]:
        return [trees.label_tree(self._source, self._context.labels.values())]


class _Wired(Generic[Wiring]):
    """A source that names hosts and switches."""

    def __init__(
        self,
        origin: str,
        kind: type[Wiring],
        ask: Callable[[], Awaitable[Wiring]],
        build: Callable[[Wiring | None, Set[str]], TreeRequest],
        interval_ms: int,
        context: Context,
    ) -> None:
        self._ask: Callable[[], Awaitable[Wiring]] = ask
        self._build: Callable[[Wiring | None, Set[str]], TreeRequest] = build
        self._context = context
        self._poller: Poller[Wiring] = Poller(
            origin, kind, self._answer, interval_ms, context.store, context.on_change
        )
        self._built: tuple[object, object, TreeRequest] | None = None

    @property
    def asked(self) -> bool:
        return self._poller.asked

    async def run(self) -> None:
        await self._poller.run()

    async def requests(self) -> list[TreeRequest]:
        answer, stale, names = self._poller.answer, self._poller.stale, self._context.names
        if not (self._built and self._built[0] is answer and self._built[1] is names):
            self._built = answer, names, await detached(partial(self._build, answer, names))
        return [trees.marked(self._built[2], stale)]

    async def _answer(self) -> Wiring:
        """One that has lost every node is as good as empty, as when UFM has just restarted."""
        answer, last, names = await self._ask(), self._poller.answer, self._context.names

        def check() -> None:
            if last is not None and answer != last:
                hosts = trees.hosts_of(answer)
                if not match_hosts(hosts, names) and match_hosts(trees.hosts_of(last), names):
                    raise InvalidInputError(trees.no_node_among(hosts))

        await detached(check)
        return answer


def _ufm(origin: str, source: UfmSource, context: Context) -> Follower:
    from gangyard_topology.shell.sources.ufm import fetch_fabric  # It loads aiohttp.

    ask, build = partial(fetch_fabric, source, context.kube), partial(trees.ufm_tree, source)
    return _Wired(origin, Fabric, ask, build, source.interval_ms, context)


class _Discovered:
    """Volcano's configuration, and the UFM server that it names for the time being."""

    def __init__(self, source: DiscoverySource, context: Context) -> None:
        self._source = source
        self._context = context
        self._changed = asyncio.Event()
        self._poller = Poller(
            DISCOVERY, Discovery, self._read, source.interval_ms, context.store, self._reconfigure
        )
        self._ufm_source: UfmSource | None = None
        self._ufm: Follower | None = None
        self._reconfigure()

    @property
    def asked(self) -> bool:
        return self._poller.asked and (self._ufm is None or self._ufm.asked)

    async def run(self) -> None:
        kube, config_map = self._context.kube, self._source.config_map
        async with asyncio.TaskGroup() as group:
            group.create_task(self._poller.run())
            if kube and config_map:
                group.create_task(config_map_watch(kube, config_map, self._poller.wake).run())
            while True:
                self._changed.clear()
                task = group.create_task(self._ufm.run()) if self._ufm else None
                await self._changed.wait()
                if task:
                    task.cancel()

    async def requests(self) -> list[TreeRequest]:
        answer, stale = self._poller.answer, self._poller.stale
        found = trees.discovered_trees(answer, self._context.labels.values())
        if self._ufm:
            fault = trees.FAULTY_ENTRY if answer and UFM_ENTRY in answer.faulty else ""
            found += [trees.marked(each, fault) for each in await self._ufm.requests()]
        return [trees.marked(each, stale, answer.problems if answer else ()) for each in found]

    async def _read(self) -> Discovery:
        if self._source.config_map:
            answer = await read_config_map(self._context.kube, self._source.config_map)
        else:
            answer = await detached(partial(read_discovery_file, self._source))
        former, faulty = self._poller.answer or Discovery(), answer.faulty
        kept = (each for each in former.labels if each.tree.name in faulty or LABEL_ENTRY in faulty)
        ufm = former.ufm if UFM_ENTRY in faulty else answer.ufm
        return replace(answer, labels=(*answer.labels, *kept), ufm=ufm)

    def _reconfigure(self) -> None:
        wanted = self._poller.answer.ufm if self._poller.answer else None
        if wanted != self._ufm_source:
            self._ufm_source = wanted
            self._ufm = _ufm(DISCOVERED_UFM, wanted, self._context) if wanted else None
            self._changed.set()
        self._context.on_change()
