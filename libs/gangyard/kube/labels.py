"""The labels and annotations by which admission hands pods to placement."""

SCHEDULER_NAME = "gangyard"

# A label that admission puts on the pod templates of the jobs that it starts. The webhook sends
# pods with the value "bind" to our scheduler name.
ROUTE_LABEL = "gangyard.dev/route"
ROUTE_BIND = "bind"

# Annotations: the reservation as "<workload UID>/<attempt>", and the pod set within it.
RESERVATION_ANNOTATION = "gangyard.dev/reservation"
POD_SET_ANNOTATION = "gangyard.dev/pod-set"
