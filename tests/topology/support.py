"""Manifests, and a follower that works in the background."""

import asyncio
from contextlib import aclosing, asynccontextmanager

from gangyard.model.selectors import HOSTNAME_LABEL
from tests.topology.mirror import TopologyMirror

ANY_PORT = "127.0.0.1:0"


def node(name, gpus="8", **labels):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"allocatable": {"nvidia.com/gpu": gpus}},
    }


def topology(name, *levels, version="v1beta2"):
    return {
        "apiVersion": f"kueue.x-k8s.io/{version}",
        "kind": "Topology",
        "metadata": {"name": name},
        "spec": {"levels": [{"nodeLabel": level} for level in (*levels, HOSTNAME_LABEL)]},
    }


async def snapshot(port):
    async with aclosing(port.watch()) as updates:
        return await anext(updates)


@asynccontextmanager
async def following(port):
    """Yields a mirror that stays current, and the list of the deltas that it has taken."""
    deltas = []
    async with aclosing(port.watch()) as updates, asyncio.TaskGroup() as group:
        mirror = TopologyMirror().apply(await anext(updates))

        async def follow():
            async for update in updates:
                mirror.apply(update)
                deltas.append(update)

        task = group.create_task(follow())
        yield mirror, deltas
        task.cancel()
