"""Each test runs with the blocking client, and with the asyncio one behind a blocking face."""

import asyncio
import inspect
import threading
from contextlib import ExitStack, contextmanager

import pytest

from gangyard.client import AsyncClient, Client
from tests.support.processes import EXAMPLES, up


class Bridged:
    """An AsyncClient whose loop runs in another thread."""

    def __init__(self, address, **options):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

        async def create():
            return AsyncClient(address, **options)

        self._client = self._wait(create())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._wait(self._loop.shutdown_asyncgens())
        self.close()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            if inspect.isasyncgen(result):
                return iter(lambda result=result: self._wait(anext(result)), None)
            return self._wait(result)

        return call

    @contextmanager
    def keep_alive(self, workload, **options):
        manager = self._client.keep_alive(workload, **options)
        event = self._wait(manager.__aenter__())
        try:
            yield event
        finally:
            self._wait(manager.__aexit__(None, None, None))

    def _wait(self, awaitable):
        async def wrapped():
            return await awaitable

        return asyncio.run_coroutine_threadsafe(wrapped(), self._loop).result()


@pytest.fixture(params=[Client, Bridged], ids=["blocking", "asyncio"])
def connect(request):
    with ExitStack() as stack:
        yield lambda address, **options: stack.enter_context(request.param(address, **options))


@pytest.fixture
def connect_both():
    """For a test whose servers take too long to start twice."""
    with ExitStack() as stack:
        yield lambda address, **options: [
            stack.enter_context(kind(address, **options)) for kind in (Client, Bridged)
        ]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with up("-f", EXAMPLES / "cluster", "--data-dir", tmp_path_factory.mktemp("data")) as server:
        yield server.address


@pytest.fixture
def client(connect, address):
    yield connect(address)
    with Client(address) as cleaner:
        # What is in "product" stays: it never starts, and is too much to delete one by one.
        for workload in cleaner.list(namespace="research") + cleaner.list(namespace="default"):
            cleaner.delete("Workload", workload.name, namespace=workload.namespace)
