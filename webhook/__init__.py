"""Tierguard: priority resolution, tier quota and queueing for Kubernetes pods."""
