"""How well gpupack packs."""
