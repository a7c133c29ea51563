"""The labels by which placement's core matches pods with a reservation's slots."""

# On the Workload of a job. Other pods of the namespace may copy a pod's annotations.
JOB_UID_LABEL = "kueue.x-k8s.io/job-uid"

# On a Workload whose pods are not its job's own children, or have no job. Placement then can't tell
# them from strays, and lets none of them end the gang.
POD_OWNERS_LABEL = "gangyard.dev/pod-owners"
ANY_OWNER = "any"

# The rank of a Volcano Job's pod. Admission creates such a pod only once there is a slot for it.
TASK_INDEX = "volcano.sh/task-index"
