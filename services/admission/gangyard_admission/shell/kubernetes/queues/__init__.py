"""Queues, flavors and the other objects that administrators write."""
