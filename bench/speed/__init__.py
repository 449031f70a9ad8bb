"""How fast the extender is."""
