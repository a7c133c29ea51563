import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

from gangyard.runtime.rpc import CHANNEL_OPTIONS
from tests.support.processes import environment, free_addresses

CALL = """
import sys, grpc
from gangyard.runtime.rpc import CHANNEL_OPTIONS
for options in (CHANNEL_OPTIONS, ()):
    with grpc.insecure_channel(sys.argv[1], options) as channel:
        print(channel.unary_unary("/test.Echo/Once").future(b"", timeout=30).code().name)
"""


@contextmanager
def echoing(address):
    methods = {"Once": grpc.unary_unary_rpc_method_handler(lambda request, context: request)}
    handler = grpc.method_handlers_generic_handler("test.Echo", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    server.add_insecure_port(address)
    server.start()
    try:
        yield
    finally:
        server.stop(None).wait()


def outcome(channel):
    return channel.unary_unary("/test.Echo/Once").future(b"", timeout=30).code().name


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, "OK"), ({"grpc.use_local_subchannel_pool": 0}, "UNAVAILABLE")],
)
def test_a_new_channel_does_not_inherit_an_old_ones_failure(changes, expected):
    # The long backoff keeps the old channel in its failure, so that there is no race.
    backoff = {f"grpc.{each}_reconnect_backoff_ms": 100_000 for each in ("initial", "max")}
    options = [*(dict(CHANNEL_OPTIONS) | backoff | changes).items()]
    [address] = free_addresses(1)
    with grpc.insecure_channel(address, options) as old:
        assert outcome(old) == "UNAVAILABLE"
        with echoing(address), grpc.insecure_channel(address, options) as new:
            assert outcome(new) == expected


def test_a_web_proxy_diverts_other_channels_but_not_ours():
    address, dead = free_addresses(2)
    env = {name: value for name, value in environment().items() if "proxy" not in name.lower()}
    with echoing(address):
        printed = subprocess.check_output(
            [sys.executable, "-c", CALL, address], env=env | {"http_proxy": f"http://{dead}"}
        )
    assert printed.split() == [b"OK", b"UNAVAILABLE"]
