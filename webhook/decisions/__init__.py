"""What to say about a request. No I/O: callers supply the state and the time."""
