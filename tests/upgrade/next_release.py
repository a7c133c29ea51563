"""Messages and servers of a made-up next release, as they appear on the wire."""

from contextlib import asynccontextmanager

import grpc
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from gangyard.wire.unknown import FIRST_IGNORABLE_FIELD

CONSTRAINT, REMARK = 900, FIRST_IGNORABLE_FIELD


def add_field(message, number):
    """Sets a string field that our protos lack. A new case of a oneof is sent the same way."""
    file = FileDescriptorProto(name="next.proto", syntax="proto3")
    file.message_type.add(name="Next").field.add(
        name="added", number=number, type=FieldDescriptorProto.TYPE_STRING
    )
    pool = DescriptorPool()
    pool.Add(file)
    added = GetMessageClass(pool.FindMessageTypeByName("Next"))(added="water-cooled")
    message.MergeFromString(added.SerializeToString())
    return message


@asynccontextmanager
async def answering(service, **replies):
    """A server with a reply for each method, or a list for a stream. Yields its address and the
    headers of its calls."""
    heard = []

    def handler(reply):
        async def unary(request, context):
            heard.append(dict(context.invocation_metadata()))
            return reply.SerializeToString()

        async def stream(request, context):
            heard.append(dict(context.invocation_metadata()))
            for each in reply:
                yield each.SerializeToString()

        if isinstance(reply, list):
            return grpc.unary_stream_rpc_method_handler(stream)
        return grpc.unary_unary_rpc_method_handler(unary)

    handlers = {name: handler(reply) for name, reply in replies.items()}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(service, handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        yield f"127.0.0.1:{port}", heard
    finally:
        await server.stop(None)
