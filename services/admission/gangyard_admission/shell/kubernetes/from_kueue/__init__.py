"""What work that Kueue admitted still needs, until its attempt ends."""
