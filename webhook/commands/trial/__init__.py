"""A trial of manifests: what the API server and the hooks would make of them."""
