"""The HTTP edge: reviews in, replies out, and the ops port."""
