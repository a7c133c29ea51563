"""Users, and a Gangyard that knows them."""

import json
from contextlib import asynccontextmanager

from google.protobuf import descriptor_pool, message_factory

from gangyard.access.guard import Guard
from gangyard.access.token_file import TokenFile
from gangyard.common.v1.common_pb2 import ManifestFile
from gangyard.runtime.rpc import open_channel
from gangyard.runtime.server import serving
from gangyard_admission.shell.service import AdmissionService
from gangyard_placement.shell.service import PlacementService
from gangyard_topology.shell.service import TopologyService
from tests.admission.embedded.support import ANY_PORT, PATIENT, content, files

MINE, THEIRS = "red", "classified"
USERS = {
    "root": {"role": "admin"},
    "ada": {"role": "tenant", "namespaces": [MINE]},
    "eve": {"role": "tenant", "namespaces": [THEIRS]},
    "vic": {"role": "viewer", "namespaces": ["*"]},
    "bot": {"role": "checker", "namespaces": ["*"]},
}
_SERVICES = {
    "admission": "gangyard.admission.v1.AdmissionService",
    "maintenance": "gangyard.admission.v1.MaintenanceService",
    "overview": "gangyard.admission.v1.OverviewService",
    "differences": "gangyard.admission.v1.DifferenceService",
    "usage": "gangyard.admission.v1.UsageService",
    "topology": "gangyard.topology.v1.TopologyService",
    "placement": "gangyard.placement.v1.PlacementService",
}


def token_of(user):
    return f"s3cret-of-{user}-0123456789"


def write_tokens(path, users=USERS):
    listed = [{"name": name, "token": token_of(name)} | each for name, each in users.items()]
    path.write_text(
        json.dumps({"apiVersion": "gangyard.dev/v1", "kind": "Tokens", "users": listed})
    )
    return path


def manifests(*bodies):
    return [ManifestFile(name="file.yaml", content=content(bodies))]


def method_of(name):
    """Such as "GetWorkload" or "topology.Apply"."""
    service, _, method = name.rpartition(".")
    full_name = f"{_SERVICES.get(service or 'admission', service)}.{method}"
    return descriptor_pool.Default().FindMethodByName(full_name)


def caller(channel, token):
    def call(method, request=None, /, **fields):
        found = method_of(method)
        asked, answer = map(message_factory.GetMessageClass, (found.input_type, found.output_type))
        kind = channel.unary_stream if found.server_streaming else channel.unary_unary
        path = f"/{found.containing_service.full_name}/{found.name}"
        metadata = [("authorization", f"Bearer {token}")] if token else None
        stub = kind(path, asked.SerializeToString, answer.FromString)
        return stub(request or asked(**fields), metadata=metadata, timeout=30)

    return call


async def outcome(call):
    """The name of the status; of a stream, after its first item."""
    try:
        await (call.read() if hasattr(call, "read") else call)
    except Exception as error:
        return error.code().name
    finally:
        call.cancel()
    return "OK"


@asynccontextmanager
async def guarded(folder, bodies, settings=PATIENT):
    """Yields a function from a user's name to a `caller`."""
    topology = TopologyService.embedded(folder)
    placement = PlacementService(topology)
    service = AdmissionService.embedded(settings, placement, topology, folder, files(bodies))
    guard = Guard(TokenFile(write_tokens(folder / "tokens.yaml"), settings), None, settings)
    async with (
        serving(ANY_PORT, [topology, placement, service], guard=guard) as address,
        open_channel(address) as channel,
    ):
        yield lambda user: caller(channel, user and token_of(user))
