"""A throwaway Kubernetes control plane on loopback, for `tierguard demo` and the tests."""
