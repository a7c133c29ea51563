"""GKE's names for TPU partitions and slices."""

SLICE_CONTROLLER = "accelerator.gke.io/slice"
TPU = "google.com/tpu"
ACCELERATOR = "tpu7x"
HEALTHY, DEGRADED = "HEALTHY", "DEGRADED"
SUB_BLOCK = "4x4x4"
SUB_SLICES = ("2x4x4", "2x2x4", "2x2x2", "2x2x1")  # Each is half of the one before.

SLICE_TOPOLOGY_ANNOTATION = "cloud.google.com/gke-tpu-slice-topology"
ACCELERATOR_LABEL = "cloud.google.com/gke-tpu-accelerator"
BLOCK_LABEL = "cloud.google.com/gce-topology-block"
TOPOLOGY_LABEL = "cloud.google.com/gke-tpu-topology"
ENFORCE_DELETION_LABEL = "kueue.gke.io/tpu-enforce-slice-deletion"


def partition_shape(topology: str) -> str:
    """The shape of the partitions that a slice is made of."""
    return topology if topology in SUB_SLICES else SUB_BLOCK


def partition_id_label(shape: str) -> str:
    return f"cloud.google.com/gke-tpu-partition-{shape}-id"


def partition_state_label(shape: str) -> str:
    return f"cloud.google.com/gke-tpu-partition-{shape}-state"
