"""Whether a pod may go on a node. Start at `check.py`; `reasons.py` lists every refusal. No I/O.

The refusals are decided here, in this order. The first one that applies is the one that is given.

    _question     the node is unknown
    _node_rules   the pod's policy is invalid, or the node is under maintenance
    _replicas     for a pod whose cards the device plugin chooses, by the rule in `plugin_choice`
    _pinned       for a pod whose cards gpupack chooses
    _cards        for both: model, sharing mode, health, free replicas and memory
    _dra          the node serves its GPUs through DRA
    _check        the pod is a placeholder
    _quota        its namespace's budget
    _nominees     memory that is kept for a pod that has preempted others
    _kept         room that is kept for a pod that is ahead in line

A pinned pod is checked once more when its new holder has got a card: see `pin` in `server/booking.py`.
"""
