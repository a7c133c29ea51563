"""Jobs: each gets a Workload, and runs only while that is admitted.

A new kind needs a file like `batch_job.py`, and a place in `JOB_CONTROLS`.
"""

from gangyard_admission.shell.kubernetes.jobs.batch_job import JOB

JOB_CONTROLS = (JOB,)
