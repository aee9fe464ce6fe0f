"""Access to the API server: watches, Leases and the ledger's record."""
