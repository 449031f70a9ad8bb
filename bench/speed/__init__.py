"""Measures the extender's speed."""
