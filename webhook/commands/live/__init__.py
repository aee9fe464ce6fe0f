"""A running cluster, read with the user's own credentials."""
