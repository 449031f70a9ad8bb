"""Whether a pod may go on a node. `../reasons.py` lists every refusal, and `check.py` applies the rules.

They are decided in this order, and the first refusal is the one that filter gives.

    question          the node is unknown
    node_rules        the pod's policy is invalid, or the node is under maintenance
    replicas          for a pod whose cards the stock plugin chooses, by the bounds in `stock_plugin`
    pinned            for a pod whose cards gpupack chooses
    cards             for both: model, sharing mode, health, free replicas and memory
    dra               the node serves its GPUs through DRA
    check             the pod is a placeholder
    quota             its namespace's budget
    nominees          memory that is kept for a pod that has preempted others
    kept              room that is kept for a pod that is ahead in line
    stock_scheduler   kube-scheduler's own filters, unless it has run them

`further` finds a node's other refusals, for `explain`.
A pinned pod is checked once more when its new holder has got a card: see `Engine.confirm`.
"""
