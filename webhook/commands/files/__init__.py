"""Manifests, read as kubectl reads them."""
