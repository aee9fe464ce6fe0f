"""The leader's side of PodQueue."""
