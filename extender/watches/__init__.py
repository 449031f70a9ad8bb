"""What the extender follows in the API server: the objects of its ledger, and its scheduler's Lease."""
