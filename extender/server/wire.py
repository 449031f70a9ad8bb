"""What kube-scheduler sends. Its envelope types have no JSON tags, so their keys are capitalised."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel, to_pascal
from pydantic.aliases import AliasGenerator

from cluster.names import OBJECT_NAME
from cluster.objects import Json, Model, Pod, PodSpec


def _spellings(field: str) -> AliasChoices:
    """Return the spellings to accept for a key. Go reads any letter case, so hand-made calls vary."""
    pascal, camel = to_pascal(field).replace("Uid", "UID"), to_camel(field).replace("Uid", "UID")
    return AliasChoices(pascal.replace("Pdb", "PDB"), camel.replace("Pdb", "PDB"), camel.lower())


def _named(node: Json) -> Json:
    if not isinstance(node.get("metadata"), dict) or not isinstance(node["metadata"].get("name"), str):
        raise ValueError("a node needs metadata.name")
    return node


Name = Annotated[str, Field(pattern=f"^{OBJECT_NAME}$")]


class Envelope(BaseModel):
    model_config = ConfigDict(alias_generator=AliasGenerator(validation_alias=_spellings))


class Affinity(Model):
    preferred_during_scheduling_ignored_during_execution: list[Any] | None = None


class SpreadConstraint(Model):
    when_unsatisfiable: str = ""


class CandidateSpec(PodSpec):
    affinity: dict[str, Affinity | None] | None = None
    topology_spread_constraints: list[SpreadConstraint] | None = None

    @property
    def has_preferences(self) -> bool:
        """Return whether it says anything that only the scheduler's own scores would honour."""
        kinds, spreads = (self.affinity or {}).values(), self.topology_spread_constraints or ()
        return any(
            kind and kind.preferred_during_scheduling_ignored_during_execution for kind in kinds
        ) or any(spread.when_unsatisfiable == "ScheduleAnyway" for spread in spreads)


class CandidatePod(Pod):
    spec: CandidateSpec = Field(default_factory=CandidateSpec)


class NodeList(Envelope):
    items: list[Annotated[dict[str, Any], AfterValidator(_named)]] | None = None  # whole, to be sent back


class Candidates(Envelope):
    """A call to filter or prioritize. It has node names if `nodeCacheCapable` is set, else whole nodes."""

    pod: CandidatePod
    node_names: list[str] | None = None
    nodes: NodeList | None = None

    @model_validator(mode="after")
    def _has_nodes(self) -> Self:
        if self.node_names is None and self.nodes is None:
            raise ValueError("NodeNames or Nodes is required")
        return self

    @property
    def pod_is_stored(self) -> bool:
        """Return whether the pod has a resourceVersion. If not, the call is hand-made and no bind follows."""
        return bool(self.pod.metadata.resource_version)

    @property
    def names(self) -> list[str]:
        if self.node_names is not None:
            return self.node_names
        return [node["metadata"]["name"] for node in (self.nodes and self.nodes.items) or ()]


class Bind(Envelope):
    pod_name: Name
    pod_namespace: Name
    pod_uid: str = ""
    node: Name


class MetaPod(Envelope):
    uid: str


class MetaVictims(Envelope):
    pods: list[MetaPod] | None = None
    num_pdb_violations: int = 0

    @property
    def uids(self) -> list[str]:
        return [pod.uid for pod in self.pods or ()]


class Victims(Envelope):
    pods: list[Pod] | None = None
    num_pdb_violations: int = 0

    @property
    def uids(self) -> list[str]:
        return [pod.metadata.uid for pod in self.pods or ()]


class Preempt(Envelope):
    pod: Pod
    node_name_to_victims: dict[str, Victims] | None = None
    node_name_to_meta_victims: dict[str, MetaVictims] | None = None

    @property
    def victims(self) -> dict[str, Victims | MetaVictims]:
        return {**(self.node_name_to_victims or {}), **(self.node_name_to_meta_victims or {})}
