import pytest

from tests.admission.kubernetes.support import Team, connect


@pytest.fixture
def team(cluster, request):
    return Team(cluster, request.node.name)


@pytest.fixture
def client(server):
    """`server` is the Gangyard that the tests of a file share."""
    with connect(server) as connected:
        yield connected
    assert "Traceback" not in server.log
