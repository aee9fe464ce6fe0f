"""Frozen structs, quantities, selectors and a pod's usage."""
