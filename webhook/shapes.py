"""Read-only models of a pod or a pod template. Edits go to the JSON itself, so no field is lost."""

from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import AliasPath, Field, ValidationError, field_validator

from cluster.errors import first_problem
from cluster.matching import Constraints
from cluster.objects import Container, Json, Metadata, Model, PodSpec, Quantities, Resources
from cluster.quantity import to_number
from webhook.patch import Malformed, Path

M = TypeVar("M", bound=Model)

ANNOTATIONS: Path = ("metadata", "annotations")


class ValidResources(Resources):
    @field_validator("limits", "requests")
    @classmethod
    def _quantities(cls, amounts: Quantities) -> Quantities:
        for name, amount in amounts.items():
            try:
                to_number(amount)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return amounts


class ContainerWithEnv(Container):
    resources: ValidResources = Field(default_factory=ValidResources)
    env: list[Any] = Field(default_factory=list)  # often most of a pod, and seldom needed
    env_from: list[Any] = Field(default_factory=list)
    command: list[Any] = Field(default_factory=list)
    args: list[Any] = Field(default_factory=list)
    privileged: Any = Field(default=None, validation_alias=AliasPath("securityContext", "privileged"))

    @property
    def variables(self) -> dict[str, str]:
        """Return each variable's value as written, or "" for one that is read from elsewhere."""
        entries = (entry for entry in self.env if isinstance(entry, dict))
        return {str(entry.get("name")): str(entry.get("value") or "") for entry in entries}


class Spec(PodSpec, Constraints):
    containers: list[ContainerWithEnv] = Field(default_factory=list)  # type: ignore[assignment]
    init_containers: list[ContainerWithEnv] = Field(default_factory=list)  # type: ignore[assignment]
    runtime_class_name: str = ""
    scheduling_gates: list[Json] = Field(default_factory=list)
    resource_claims: list[Json] = Field(default_factory=list)
    # Either makes the pod one of a gang: the first in Kubernetes 1.35, the second from 1.36.
    workload_ref: Json | None = None
    scheduling_group: Json | None = None


class Template(Model):
    metadata: Metadata = Field(default_factory=Metadata)
    spec: Spec = Field(default_factory=Spec)

    def containers(self) -> Iterator[tuple[Path, ContainerWithEnv]]:
        """Yield each container with its path: the ordinary ones, then the init containers."""
        for index, container in enumerate(self.spec.containers):
            yield ("spec", "containers", index), container
        for index, container in enumerate(self.spec.init_containers):
            yield ("spec", "initContainers", index), container


def read(model: type[M], raw: Json) -> M:
    try:
        return model.model_validate(raw, by_name=False)
    except ValidationError:
        pass
    try:
        return model.model_validate(_without_nulls(raw), by_name=False)
    except ValidationError as error:
        raise Malformed(first_problem(error)) from None
    except RecursionError:
        raise Malformed("it is nested too deeply") from None


def _without_nulls(value: Any) -> Any:
    """Return a copy without null values, which Kubernetes treats as absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
