"""Installs the Kubernetes control plane and the protobuf tools into a folder, without root."""

import asyncio
import os
import sys
from pathlib import Path

import rattler

PACKAGES = [
    "kubernetes-server 1.34.*",
    "kubernetes-client 1.34.*",
    "etcd",
    "buf 1.66.*",
    "grpcurl",
]


async def install(folder: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]).resolve()))
    # rattler's threads can crash the interpreter as it shuts down, after all is installed.
    os._exit(0)
