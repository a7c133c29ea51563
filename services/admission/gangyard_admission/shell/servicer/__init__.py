"""The gRPC face of both backends. The server turns raised errors into status codes."""

from gangyard_admission.shell.servicer.changes import ChangeCalls
from gangyard_admission.shell.servicer.holders import HolderCalls
from gangyard_admission.shell.servicer.objects import ObjectCalls
from gangyard_admission.shell.servicer.reads import ReadCalls


class AdmissionServicer(ChangeCalls, HolderCalls, ReadCalls, ObjectCalls):
    pass
