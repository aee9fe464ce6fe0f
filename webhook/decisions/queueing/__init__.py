"""PodQueue: which pods wait, and the plan that admits them."""
