"""The permissions that placeholders need are granted only while they are on."""

import pytest

from lab import helm


@pytest.mark.parametrize("mode", ["none", "karpenter", "cluster-autoscaler"])
def test_only_with_placeholders_may_the_extender_create_pods_or_patch_nodes(mode):
    objects = helm.render({"settings": {"pinning": "none", "autoscaler": {"placeholders": mode}}})
    rules = [rule for each in objects if each["kind"] in ("Role", "ClusterRole") for rule in each["rules"]]
    granted = {
        (verb, resource) for rule in rules for verb in rule["verbs"] for resource in rule.get("resources", ())
    }
    needed = {("create", "pods"), ("patch", "nodes")}
    assert granted & needed == (set() if mode == "none" else needed)
