"""Whether a pod may go on a node. Start at `_check.py`; `_reasons.py` lists every refusal. No I/O."""
