"""The labels and annotations that Gangyard writes on a cluster's objects."""

SCHEDULER_NAME = "gangyard"
OUR_SCHEDULERS = (SCHEDULER_NAME, "volcano")
DEFAULT_SCHEDULER = "default-scheduler"

# A label that admission puts on the pod templates of the jobs that it starts. The webhook sends
# pods with the value "bind" to our scheduler name. Those with "pin" go to kube-scheduler, behind a
# gate that placement lifts once it has tied them to a node.
ROUTE_LABEL = "gangyard.dev/route"
ROUTE_BIND = "bind"
ROUTE_PIN = "pin"
ROUTE_DEFAULT = "default"  # To kube-scheduler, although the template names a scheduler of ours.
ROUTES = (ROUTE_BIND, ROUTE_PIN, ROUTE_DEFAULT)
PLACEMENT_GATE = "gangyard.dev/placement"
# On a pod that kube-scheduler is to bind: the node that it has been pinned to.
PIN_ANNOTATION = "gangyard.dev/pinned-node"
# On a pod that placement has bound or pinned: its own UID, which a copy of the pod won't have.
PLACED_ANNOTATION = "gangyard.dev/placed"

# Annotations: the reservation as "<workload UID>/<attempt>", and the pod set within it.
RESERVATION_ANNOTATION = "gangyard.dev/reservation"
POD_SET_ANNOTATION = "gangyard.dev/pod-set"

# On a job that was started: what was changed in it, so that it can be changed back.
STARTED_ANNOTATION = "gangyard.dev/started"

# On a Workload that a gRPC client submitted and runs.
OWNER_ANNOTATION = "gangyard.dev/owner"
OWNER_CLIENT = "client"
TRACE_ANNOTATION = "gangyard.dev/traceparent"

# On ClusterQueues and ResourceFlavors.
IN_USE_FINALIZER = "kueue.x-k8s.io/resource-in-use"

# Kueue's marks on a pod that is queued by itself. The label's key is also a finalizer.
ADMISSION_GATE = "kueue.x-k8s.io/admission"
HELD_LABEL = HELD_FINALIZER = "kueue.x-k8s.io/managed"

# What Kueue leaves on the pods and templates of the work that it started.
TOPOLOGY_GATE = "kueue.x-k8s.io/topology"
ELASTIC_GATE = "kueue.x-k8s.io/elastic-job"
KUEUE_WORKLOAD_ANNOTATION = "kueue.x-k8s.io/workload"
KUEUE_FIRST_SLICE_ANNOTATION = "kueue.x-k8s.io/workload-slice-name"  # An elastic job's Workload.
KUEUE_POD_SET_LABEL = "kueue.x-k8s.io/podset"

# On the Workload of pods that exist before it does: "<kind>/<name>" of their gang.
GANG_ANNOTATION = "gangyard.dev/gang"

# On a job, a Workload or a pod: when it last saved its work, and by when it should do so again.
CHECKPOINT_TIME_ANNOTATION = "gangyard.dev/checkpoint-time"
CHECKPOINT_BY_ANNOTATION = "gangyard.dev/checkpoint-by"
# A checkpoint time that was in the future when it was read, and must not be read again.
CHECKPOINT_SEEN_ANNOTATION = "gangyard.dev/checkpoint-seen"
