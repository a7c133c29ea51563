"""Sources that are files. A service reads them `detached`, since a mount may hang."""

from pathlib import Path

from gangyard.manifests import ManifestFile
from gangyard.manifests.tree_sources.discovery import read_discovery
from gangyard.manifests.tree_sources.files import read_source_file
from gangyard.manifests.tree_sources.slurm import read_topology_conf
from gangyard.model.fabric import SwitchTree
from gangyard.model.topology import DeclaredTree
from gangyard.model.topology_settings import Discovery, DiscoverySource, SlurmSource


def read_slurm(source: SlurmSource) -> SwitchTree:
    request = read_topology_conf(Path(source.file), source.tree)
    assert isinstance(request.shape, DeclaredTree)
    return SwitchTree(request.shape.declarations, request.problems)


def read_discovery_file(source: DiscoverySource) -> Discovery:
    return read_discovery(ManifestFile(source.file, read_source_file(Path(source.file))))
