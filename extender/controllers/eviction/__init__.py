"""Stores the rooms that the queue keeps, and evicts the pods that it chooses."""
