import asyncio
import weakref

import pytest

from gangyard.errors import ResyncError
from gangyard.runtime.feed import Feed


def feed_of(items, capacity=3, revision=0):
    feed = Feed(capacity, revision)
    for item in items:
        feed.publish(item)
    return feed


async def test_a_watcher_resumes_after_its_revision():
    watcher = feed_of("abc", revision=10).follow(11)
    assert [await anext(watcher), await anext(watcher)] == [(12, "b"), (13, "c")]


async def test_every_waiting_watcher_gets_a_whole_burst():
    feed = Feed(3)

    async def two_items():
        watcher = feed.follow(0)
        return [await anext(watcher), await anext(watcher)]

    watchers = [asyncio.create_task(two_items()) for _ in range(3)]
    await asyncio.sleep(0)
    feed.publish("a")
    feed.publish("b")
    assert await asyncio.gather(*watchers) == [[(1, "a"), (2, "b")]] * 3


async def test_the_oldest_kept_item_can_be_reached():
    assert await anext(feed_of("abcde").follow(2)) == (3, "c")


@pytest.mark.parametrize("after", [-1, 1, 6])
async def test_a_revision_outside_the_history_needs_a_resync(after):
    with pytest.raises(ResyncError, match=f"revision {after} "):
        await anext(feed_of("abcde").follow(after))


async def test_a_heavy_item_pushes_out_several_and_is_always_kept():
    feed = feed_of("abc")
    feed.publish("d", weight=2)
    assert await anext(feed.follow(2)) == (3, "c")
    with pytest.raises(ResyncError):
        await anext(feed.follow(1))
    feed.publish("e", weight=100)
    assert await anext(feed.follow(4)) == (5, "e")
    for item in "fgh":
        feed.publish(item)
    assert await anext(feed.follow(5)) == (6, "f")


async def test_a_stalled_watcher_keeps_no_history_alive_and_is_cut_off():
    feed = feed_of([{"a"}, {"b"}, {"c"}])
    unread = weakref.ref((await anext(feed.follow(2)))[1])
    stalled = feed.follow(0)
    await anext(stalled)
    for item in "def":
        feed.publish({item})
    await asyncio.sleep(0)
    assert unread() is None
    with pytest.raises(ResyncError):
        await anext(stalled)
