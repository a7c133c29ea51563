"""Small manifests, and short ways to translate them."""

import pytest
import yaml

from gangyard.errors import InvalidInputError
from gangyard.manifests import KINDS, Defaults, ManifestFile, parse, translate

V1BETA1, V1BETA2 = "kueue.x-k8s.io/v1beta1", "kueue.x-k8s.io/v1beta2"
GPU = "nvidia.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def manifest(kind, name="a", version=None, metadata=None, **fields):
    metadata = {"name": name} | (metadata or {})
    return {
        "apiVersion": version or KINDS[kind].api_version,
        "kind": kind,
        "metadata": metadata,
    } | fields


def group(resource="cpu", flavor="f", **quota):
    resources = [{"name": resource, "nominalQuota": 4} | quota]
    return {"coveredResources": [resource], "flavors": [{"name": flavor, "resources": resources}]}


def queue(version=None, **spec):
    return manifest("ClusterQueue", version=version, spec={"namespaceSelector": {}} | spec)


def container(name="c", requests=None, limits=None, **fields):
    resources = {"requests": requests or {}, "limits": limits or {}}
    return {"name": name, "image": "x", "resources": resources} | fields


def template(annotations=None, **spec):
    return {
        "metadata": {"annotations": annotations or {}},
        "spec": {"containers": [container()]} | spec,
    }


def job(pod=None, name="a", metadata=None, **spec):
    return manifest("Job", name, metadata=metadata, spec={"template": pod or template()} | spec)


def workload(*pod_sets, version=None, metadata=None, **spec):
    pod_sets = [{"template": template()} | each for each in pod_sets or [{}]]
    spec = {"queueName": "q", "podSets": pod_sets} | spec
    return manifest("Workload", version=version, metadata=metadata, spec=spec)


def file_of(*sources):
    texts = (
        each if isinstance(each, str) else yaml.safe_dump(each, sort_keys=False) for each in sources
    )
    return ManifestFile("f.yaml", "---\n".join(texts).encode())


def bundle_of(*sources, defaults=None):
    return translate(parse([file_of(*sources)]), defaults or Defaults())


def value_of(*sources):
    return bundle_of(*sources).entries[-1].value


def errors_of(*sources):
    with pytest.raises(InvalidInputError) as raised:
        bundle_of(*sources)
    return str(raised.value).splitlines()


def defaults_of(*sources):
    defaults = Defaults()
    for entry in bundle_of(*sources).entries:
        defaults.apply(entry.value)
    return defaults
