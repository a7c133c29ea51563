"""The admission check that asks the cluster autoscaler for nodes."""
