"""The edge where Kubernetes', Kueue's and Volcano's spellings become the model."""

from gangyard.manifests.assignments import decode_nodes, encode_nodes
from gangyard.manifests.bundle import Bundle, Entry, translate
from gangyard.manifests.defaults import Defaults, DefaultsSource
from gangyard.manifests.documents import Document, parse
from gangyard.manifests.files import ManifestFile, read_files
from gangyard.manifests.findings import ManifestError
from gangyard.manifests.jobs import job_workload_body
from gangyard.manifests.kinds import KINDS, Json, Kind, ObjectRef, find_kind
from gangyard.manifests.objects import Translated, translate_object, validate_object
from gangyard.manifests.pods import PodSpec, pod_requests, requests_of
from gangyard.manifests.provisioning import ProvisioningConfig
from gangyard.manifests.settings import read_settings
from gangyard.manifests.submissions import validate_submission
from gangyard.manifests.versions import convert
from gangyard.manifests.writing import workload_body

__all__ = [
    "KINDS",
    "Bundle",
    "Defaults",
    "DefaultsSource",
    "Document",
    "Entry",
    "Json",
    "Kind",
    "ManifestError",
    "ManifestFile",
    "ObjectRef",
    "PodSpec",
    "ProvisioningConfig",
    "Translated",
    "convert",
    "decode_nodes",
    "encode_nodes",
    "find_kind",
    "job_workload_body",
    "parse",
    "pod_requests",
    "read_files",
    "read_settings",
    "requests_of",
    "translate",
    "translate_object",
    "validate_object",
    "validate_submission",
    "workload_body",
]
