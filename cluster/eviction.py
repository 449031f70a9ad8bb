"""The request that evicts a pod through the Eviction API."""

from cluster.objects import Json, Pod


def eviction(namespace: str, name: str, uid: str, *, dry_run: bool = False) -> tuple[str, Json]:
    """Return the path and the body to POST. The UID keeps it from evicting a successor of the same name."""
    options = {"preconditions": {"uid": uid}, **({"dryRun": ["All"]} if dry_run else {})}
    return f"{Pod.path(name, namespace=namespace)}/eviction", {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": options,
    }
