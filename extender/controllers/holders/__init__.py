"""Holder pods, which keep the device plugin from giving away an unshared card that has pinned pods."""
