"""Pods written for another GPU system: translating them, leaving them to it, and pointing them out."""
