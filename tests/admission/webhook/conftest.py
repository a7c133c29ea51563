import asyncio
import threading
from concurrent.futures import Future
from contextlib import contextmanager

import pytest

from gangyard.kube.client import connect
from gangyard.model.settings import Settings
from gangyard_admission.shell.webhook import WebhookOptions, run_webhook

ANY_PORT = WebhookOptions(listen="127.0.0.1:0")


@pytest.fixture(scope="module")
def webhook(cluster):
    """Makes contexts that serve from another thread, so that tests may block on kubectl.

    Namespaces whose names end in "with-default" have a default queue.
    """

    @contextmanager
    def serving(install=True, options=ANY_PORT, **settings):
        started, stop = Future(), threading.Event()

        def has_default_queue(namespace):
            return namespace.endswith("with-default")

        async def serve():
            try:
                async with (
                    connect(cluster.kubeconfig, qps=0) as kube,
                    run_webhook(
                        kube, options, Settings(**settings), install, has_default_queue
                    ) as address,
                ):
                    started.set_result(address)
                    await asyncio.to_thread(stop.wait)
            except Exception as error:
                started.set_exception(error)

        thread = threading.Thread(target=lambda: asyncio.run(serve()))
        thread.start()
        try:
            yield started.result()
        finally:
            stop.set()
            thread.join()

    return serving
