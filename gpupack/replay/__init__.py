"""Runs a trace of pods through the extender's ledger and score, and through other policies to compare."""
