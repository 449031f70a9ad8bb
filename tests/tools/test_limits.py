"""`top` and `explain` on whether a pod's size is enforced."""

from tests.tools.scenes import add_node, holding, report, resident


def test_a_size_is_shown_as_enforced_only_under_a_limit_that_is_no_higher(kube, gpupack):
    spec = add_node(kube, "shared", replicas=4)
    limits = {
        "capped": {"limitMiB": 4096, "limitedBy": "driver"},
        "loose": {"limitMiB": 5120, "limitedBy": "mps"},
        "free": {},
    }
    uses = [resident(kube, n, "shared", 1000, policy={"memory": "4Gi"}, use=use) for n, use in limits.items()]
    report(kube, spec, holding(*uses))

    pods = gpupack("top", "-o", "json").json["nodes"][0]["cards"][0]["pods"]
    assert {pod["name"]: pod["sizeEnforced"] for pod in pods} == {
        "capped": True,
        "loose": False,
        "free": False,
    }
    notes = {
        row.split()[0]: row.rpartition("%")[2].strip()
        for row in gpupack("top").out.splitlines()
        if "%" in row
    }
    assert [notes[name] for name in limits] == ["enforced", "max 5Gi", ""]
    said = {name: " ".join(gpupack("explain", name).out.split()) for name in limits}
    assert "Its size is enforced: the driver limits it to 4096Mi." in said["capped"]
    assert "Its size is not enforced: MPS limits it to 5120Mi." in said["loose"]
    assert "Its size is not enforced: the agent has seen no limit" in said["free"]
