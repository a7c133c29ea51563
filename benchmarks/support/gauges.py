"""What a server costs, and how long it keeps a health check waiting, as seen from outside."""

import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from urllib.request import ProxyHandler, build_opener

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

# That of the liveness probe.
MOST_STALL_SECONDS = 3.0


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_bytes(pid: int) -> int:
    """The most resident memory that it has had."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def scrape(address: str, queues: int) -> int:
    """Reads the metrics of a server with so many queues. Returns the number of lines."""
    with build_opener(ProxyHandler({})).open(f"http://{address}/metrics") as reply:
        text = reply.read()
    assert text.count(b"\nkueue_admitted_active_workloads{") == queues
    return text.count(b"\n")


@contextmanager
def timed_again_and_again(call: Callable[[], None], pause: float) -> Iterator[list[float]]:
    """Yields a list, which gets the seconds of each call."""
    seconds, done = [], Event()

    def repeat() -> None:
        while not (seconds and done.wait(pause)):
            began = time.monotonic()
            call()
            seconds.append(time.monotonic() - began)

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield seconds
        finally:
            done.set()
        repeating.result()


@contextmanager
def health_checks(address: str, pause: float = 0.05) -> Iterator[list[float]]:
    """Yields a list, which gets the seconds of each check. All must answer SERVING."""
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        health = HealthStub(channel)

        def check() -> None:
            assert health.Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING

        with timed_again_and_again(check, pause) as seconds:
            yield seconds
