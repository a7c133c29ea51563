"""What the adoption of Volcano's Jobs and of its PodGroups have in common."""
