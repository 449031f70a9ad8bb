"""Where a pod goes, on which cards, and if nowhere, why. `engine.py` is the one way in."""
