"""Ranks the nodes that a pod fits. No I/O.

Start at `_cost`, which has the whole formula. `_features` and `_table` turn the ledger's nodes into its
input, `_demand`, `_weights` and `_gap_value` learn its weights from recent pods, and `_placer` joins them.
"""
