"""Runs the calls and watches on an asyncio channel."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager, suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from gangyard.admission.v1.admission_pb2 import Workload
from gangyard.client import _calls, _watches
from gangyard.client._calls import Call, Step
from gangyard.client._connection import Attempts, Connection, NotOfferedError
from gangyard.client._leases import OnChange, Renewal
from gangyard.client._watches import Watch
from gangyard.errors import ResyncError, UnavailableError
from gangyard.runtime.rpc import open_channel

P = ParamSpec("P")
T = TypeVar("T")


async def _send(connection: Connection, step: Step) -> Any:
    attempts = Attempts(connection, step.repeatable, step.extra_seconds)
    while True:
        try:
            with connection._errors():
                reply = step.method(step.request, timeout=attempts.seconds_left())
                return [part async for part in reply] if step.streams else await reply
        except NotOfferedError:
            if step.otherwise is None:
                raise
            return await _send(connection, step.otherwise)
        except UnavailableError as error:
            await asyncio.sleep(attempts.pause_after(error))


def _call(
    plan: Callable[Concatenate[Connection, P], Call[T]],
) -> Callable[Concatenate[Connection, P], Coroutine[Any, Any, T]]:
    @wraps(plan)
    async def method(self: Connection, /, *args: P.args, **kwargs: P.kwargs) -> T:
        call, response = plan(self, *args, **kwargs), None
        while True:
            try:
                step = call.send(response)
            except StopIteration as end:
                answer: T = end.value
                return answer
            response = await _send(self, step)
            self._reached = True

    return method


def _stream(
    plan: Callable[Concatenate[Connection, P], Watch[T]],
) -> Callable[Concatenate[Connection, P], AsyncGenerator[T, None]]:
    @wraps(plan)
    async def method(
        self: Connection, /, *args: P.args, **kwargs: P.kwargs
    ) -> AsyncGenerator[T, None]:
        watch = plan(self, *args, **kwargs)
        while True:
            try:
                with self._errors():
                    stream = watch.open()
                    try:
                        async for response in stream:
                            self._reached = True
                            for item in watch.take(response):
                                yield item
                    finally:
                        stream.cancel()
                raise UnavailableError(f"Gangyard at {self._address} ended the watch")
            except (ResyncError, UnavailableError) as error:
                await asyncio.sleep(watch.pause_after(error, self._reached))

    return method


def _first(
    plan: Callable[Concatenate[Connection, P], Watch[T]],
) -> Callable[Concatenate[Connection, P], Coroutine[Any, Any, T]]:
    @wraps(plan)
    async def method(self: Connection, /, *args: P.args, **kwargs: P.kwargs) -> T:
        async with aclosing(_stream(plan)(self, *args, **kwargs)) as items:
            return await anext(items)

    return method


class AsyncClient(Connection):
    """`Client` for asyncio. Create it inside the event loop that will use it."""

    _open_channel = staticmethod(open_channel)

    async def close(self) -> None:
        self._closed = True
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @asynccontextmanager
    async def keep_alive(
        self, workload: Workload, *, on_change: OnChange | None = None
    ) -> AsyncIterator[asyncio.Event]:
        """Renews an admitted workload's lease from a task, until the block ends.

        The event is set once this attempt must stop: it was evicted, ended or deleted. `on_change`
        gets the workload each time that its nodes change or it is told to checkpoint, and must
        return quickly. Without it, the event is also set when a pod is lost, moved or shed.
        """
        renewal, must_stop = Renewal(workload, on_change), asyncio.Event()

        async def renew() -> None:
            try:
                while True:
                    with suppress(UnavailableError), self._errors():
                        reply = await self._admission.RenewLeases(
                            renewal.request, timeout=renewal.timeout
                        )
                        if renewal.must_stop(reply):
                            must_stop.set()
                    await asyncio.sleep(renewal.interval)
            except Exception:
                must_stop.set()
                raise

        renewing = asyncio.create_task(renew())
        try:
            yield must_stop
        finally:
            renewing.cancel()
            await asyncio.wait([renewing])
        if not renewing.cancelled():
            renewing.result()

    submit = _call(_calls.submit)
    submit_batch = _call(_calls.submit_batch)
    preview = _call(_calls.preview)
    get = _call(_calls.get)
    list = _call(_calls.list_workloads)
    finish = _call(_calls.finish)
    finish_batch = _call(_calls.finish_batch)
    cancel = _call(_calls.cancel)
    release = _call(_calls.release)
    report_checkpoint = _call(_calls.report_checkpoint)
    renew_leases = _call(_calls.renew_leases)
    set_admission_check = _call(_calls.set_admission_check)
    explain = _call(_calls.explain)
    apply = _call(_calls.apply)
    delete = _call(_calls.delete)
    objects = _call(_calls.objects)
    usage = _call(_calls.usage)
    differences = _call(_calls.differences)
    cluster_queues = _call(_calls.cluster_queues)
    local_queues = _call(_calls.local_queues)
    volcano_queues = _call(_calls.volcano_queues)
    topology = _call(_calls.topology)
    common_supernodes = _call(_calls.common_supernodes)
    hold_queue = _call(_calls.hold_queue)
    resume_queue = _call(_calls.resume_queue)
    drain_queue = _call(_calls.drain_queue)
    close_supernode = _call(_calls.close_supernode)
    open_supernode = _call(_calls.open_supernode)
    watch = _stream(_watches.watch)
    watch_topology = _stream(_watches.watch_topology)
    wait_until_admitted = _first(_watches.wait_until_admitted)
