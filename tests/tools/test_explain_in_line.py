"""What `explain` says of kept room, of the pods in a pod's way, and of an overrun."""

from cluster.names import KEPT_ROOM
from extender.ledger.kept import KeptRoom
from extender.placement.reasons import Reason
from tests.tools.scenes import (
    add_node,
    admitted,
    hold_lease,
    holding,
    limited_user,
    report,
    resident,
    set_status,
)


def sized(gib, **more):
    return {"policy": {"memory": f"{gib}Gi"}, **more}


def test_it_names_the_pods_whose_move_or_removal_would_make_room(plane, kube, explain):
    hold_lease(plane)
    kube.add_priority_class("urgent", 1000)
    first, second = add_node(kube, "n1", replicas=4), add_node(kube, "n2", replicas=4)
    report(kube, first, holding(resident(kube, "web", "n1", 100, **sized(8))))
    report(kube, second, holding(resident(kube, "train", "n2", 100, **sized(12))))
    kube.create(admitted("plain", **sized(16)))
    assert explain("plain")["details"] in (
        [f"It would fit on {node} without default/{name} (priority 0)."]
        for node, name in [("n1", "web"), ("n2", "train")]
    )

    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": True}
    kube.patch("Pod", "web", {"metadata": {"ownerReferences": [owner]}})
    kube.create(admitted("p", **sized(16, priorityClassName="urgent")))
    move, removal = explain("p")["details"]
    assert move == (
        "It would fit on card 0 of n1 by moving default/web to n2. "
        "The setting evictions.defragment, which is off, would do that."
    )
    assert "(priority 0). evictions.preempt does that" in removal


def test_it_says_for_whom_a_pod_waits_but_not_to_a_user_of_another_namespace(plane, kube, gpupack, explain):
    hold_lease(plane)
    plane.create_namespace("rivals")
    kube.add_priority_class("urgent", 1000)
    spec = add_node(kube, replicas=4)
    report(kube, spec, holding(resident(kube, "old", "n1", 100, **sized(10))))
    room = KeptRoom(node="n1", cards=(spec.devices()[0].uuid,), up_to_priority=999)
    stored = {KEPT_ROOM: room.annotation}
    kube.create(
        admitted("secret", namespace="rivals", annotations=stored, **sized(16, priorityClassName="urgent"))
    )
    kube.create(admitted("p", **sized(10)))
    refused = {"status": "False", "reason": "Unschedulable", "message": f"1 {Reason.KEPT_IN_LINE.text}"}
    set_status(kube, "p", conditions=[{"type": "PodScheduled", **refused}])

    assert explain("p")["details"] == ["On n1, its room is kept for rivals/secret (priority 1000)."]
    assert "comes free on n1 is kept for it" in explain("secret", "-n", "rivals")["details"][0]

    user = limited_user(plane, everywhere=["nodes", "gpunodes"], in_default=["pods", "events"])
    said = gpupack("explain", "p", "-o", "json", "--kubeconfig", user).out
    assert "ahead in line" in said
    assert "secret" not in said
    assert "rivals" not in said


def test_it_names_the_neighbour_that_has_taken_a_pods_memory(plane, kube, explain):
    hold_lease(plane)
    spec = add_node(kube, replicas=4)
    notebook, neighbour = (
        resident(kube, "notebook", "n1", 19000, **sized(4)),
        resident(kube, "p", "n1", 1000, **sized(8)),
    )
    report(kube, spec, holding(notebook, neighbour))

    assert "default/notebook uses 14904Mi more than its size" in explain("p")["details"][-1]
    assert "allocations may fail" not in str(explain("notebook")["details"])
