"""Audit logs, read back."""
