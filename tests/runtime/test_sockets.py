import pytest

from gangyard.errors import PreconditionError
from gangyard.runtime.sockets import listen


def test_a_refusal_gives_each_address_with_its_cause():
    with listen([("127.0.0.1", 0)], "listen") as rival:
        port = rival.getsockname()[1]
        with pytest.raises(PreconditionError) as raised:
            listen([("127.0.0.1", port), ("::", port)], "serve tea")
    message = str(raised.value)
    assert message.startswith(f"can't serve tea on 127.0.0.1:{port} (Address already in use")
    # It includes IPv4. On a machine without IPv6 it is refused for that.
    assert f" or [::]:{port} (" in message
