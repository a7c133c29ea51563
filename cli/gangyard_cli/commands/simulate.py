"""`simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gangyard_cli.commands.options import Config, FairSharing, Output, RequiredFiles


def simulate(
    files: RequiredFiles,
    trace: Annotated[
        Path | None,
        Option(metavar="CSV", help="Jobs as job_id, submission_time, duration, num_gpu."),
    ] = None,
    jobs_out: Annotated[
        Path | None, Option(metavar="CSV", help="Write each run's start, end and nodes here.")
    ] = None,
    config: Config = None,
    fair_sharing: FairSharing = False,
    output: Output = None,
) -> None:
    """Replay jobs through the real scheduler on a virtual clock.

    \b
    Examples:
      gangyard simulate -f examples/cluster -f examples/jobs
      gangyard simulate -f examples/cluster --trace examples/trace.csv --jobs-out runs.csv
    """
    from gangyard_cli.simulation.session import run

    run(files, trace, jobs_out, config, fair_sharing, output)
