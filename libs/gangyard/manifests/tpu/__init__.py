"""GKE's TPU slices, as tilings."""
