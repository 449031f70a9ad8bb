"""Ranks the nodes that a pod fits. No I/O.

Start at `cost`, which has the whole formula. `features` and `table` turn the ledger's nodes into its
input, `demand`, `weights` and `gap_value` learn its weights from recent pods, and `ranker` joins them.
"""
