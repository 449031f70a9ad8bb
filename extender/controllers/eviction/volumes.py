"""Whether a waiting pod's volumes can be attached to a node, where kube-scheduler hasn't checked that."""

from pydantic import Field

from cluster.api import Api
from cluster.matching import Affinity, Constraints, NodeAffinity, NodeTerms, unselected
from cluster.objects import Model, Node, Object
from cluster.scheduling import SchedulingPod
from extender.ledger.pod import PodInfo


class _ClaimSpec(Model):
    volume_name: str = ""


class _Claim(Object):
    plural = "persistentvolumeclaims"

    spec: _ClaimSpec = Field(default_factory=_ClaimSpec)


class _VolumeSpec(Model):
    node_affinity: dict[str, NodeTerms] = Field(default_factory=dict)


class _Volume(Object):
    plural = "persistentvolumes"

    spec: _VolumeSpec = Field(default_factory=_VolumeSpec)


async def can_attach(api: Api, pod: PodInfo, node: Node) -> bool:
    """Return False if one of the pod's bound volumes is tied to other nodes. Raises ApiError."""
    stored = await api.get(SchedulingPod, pod.name, namespace=pod.namespace)
    for each in (stored.spec.volumes if stored else None) or ():
        name = (each.persistent_volume_claim or {}).get("claimName")
        claim = await api.get(_Claim, name, namespace=pod.namespace) if name else None
        volume = await api.get(_Volume, claim.spec.volume_name) if claim and claim.spec.volume_name else None
        terms = volume.spec.node_affinity.get("required") if volume else None
        if unselected(node, Constraints(affinity=Affinity(node_affinity=NodeAffinity(required=terms)))):
            return False
    return True
