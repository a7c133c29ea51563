"""Writes the Python stubs of protos/ into libs/. With --check, fails if those there are stale."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STUBS = "gangyard/*/v1/*_pb2*.py*"


def generate(target: Path) -> None:
    protos = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("protos/**/*.proto"))
    tools = Path(sys.executable).parent
    arguments = [
        "--proto_path=protos",
        *(f"--plugin={tools}/protoc-gen-{name}" for name in ("mypy", "mypy_grpc")),
        *(f"--{name}_out={target}" for name in ("python", "grpc_python")),
        *(f"--{name}_out=quiet:{target}" for name in ("mypy", "mypy_grpc")),
    ]
    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", *arguments, *protos], cwd=ROOT, check=True
    )


def read_stubs(folder: Path) -> set[tuple[str, bytes]]:
    return {(str(path.relative_to(folder)), path.read_bytes()) for path in folder.glob(STUBS)}


def check() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch))
        stale = {name for name, _ in read_stubs(Path(scratch)) ^ read_stubs(ROOT / "libs")}
    if stale:
        sys.exit(f"Stale stubs; run `make stubs`: {', '.join(sorted(stale))}")


def replace() -> None:
    """A proto that doesn't compile leaves the old stubs in place. Current ones are not touched."""
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch))
        new, old = dict(read_stubs(Path(scratch))), dict(read_stubs(ROOT / "libs"))
    for name in old.keys() - new.keys():
        (ROOT / "libs" / name).unlink()
    for name, content in new.items() - old.items():
        (ROOT / "libs" / name).write_bytes(content)


if __name__ == "__main__":
    if "--check" in sys.argv:
        check()
    else:
        replace()
