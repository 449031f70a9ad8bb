"""The settings file: one YAML document in camelCase, shared by every service. Every key has a default."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic.alias_generators import to_camel

from cluster import names
from cluster.errors import GpupackError, first_problem
from cluster.policy import POLICY_KEYS, Policy, PolicyError

Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Section(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in keys and key not in cls.model_fields:
                close = difflib.get_close_matches(str(key), keys, n=1)
                hint = f"Did you mean {close[0]}? " if close else ""
                raise ValueError(f"unknown key {key!r}. {hint}Accepted: {', '.join(keys)}")
        # A key with nothing after it, as left by commenting out its contents, keeps its default.
        return {key: value for key, value in given.items() if value is not None}


class Toleration(Section):
    key: str = ""
    operator: Literal["Exists", "Equal"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int | None = None


class Placement(Section):
    allocation_policy: Literal["distributed", "packed"] = "distributed"  # must match the device plugin's
    several_replicas_on_mps: bool = False
    stale_after_seconds: Seconds = 120
    warm_up_seconds: Seconds = 600
    peak_margin: float = Field(default=0.1, ge=0, le=10)
    stray_allowance_mib: int = Field(default=64, ge=0, alias="strayAllowanceMiB")


class Holder(Section):
    image: str = Field(default="registry.k8s.io/pause:3.10", min_length=1)
    image_pull_secrets: tuple[Name, ...] = ()
    priority_class_name: Name = "gpupack-holder"
    owner: Name = "gpupack-holders"  # a ConfigMap in our namespace
    start_timeout_seconds: float = Field(default=15, gt=0, le=20)  # within the scheduler's wait for a bind
    linger_seconds: Seconds = 10


class Agent(Section):
    sample_seconds: Seconds = 1
    heartbeat_seconds: Seconds = 40
    peak_window_seconds: Seconds = 4 * 3600
    idle_after_seconds: Seconds = 1800


class Settings(Section):
    namespace: Name = "gpupack-system"
    scheduler_name: Name = "gpupack-scheduler"
    mode: Literal["enforce", "audit"] = "enforce"
    selector: Literal["auto"] | dict[str, str] = "auto"
    tolerations: tuple[Toleration, ...] = (Toleration(key=names.GPU, operator="Exists", effect="NoSchedule"),)
    resource_names: tuple[str, ...] = Field(
        default=(names.GPU, names.GPU + names.SHARED_SUFFIX, names.MIG_PREFIX + "*"), min_length=1
    )
    runtime_class_name: str = ""
    pinning: Literal["none", "env", "cdi"] = "none"
    defaults: dict[str, str] = Field(default_factory=dict)  # policy annotations, without their prefix
    placement: Placement = Placement()
    holder: Holder = Holder()
    agent: Agent = Agent()

    @field_validator("defaults", mode="before")
    @classmethod
    def _valid_policy(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        texts = {key: ",".join(map(str, v)) if isinstance(v, list) else str(v) for key, v in given.items()}
        accepted = [key.removeprefix(names.PREFIX) for key in POLICY_KEYS]
        if unknown := [key for key in texts if key not in accepted]:
            raise ValueError(f"unknown key {unknown[0]!r}. Accepted: {', '.join(accepted)}")
        try:
            _policy(texts)
        except PolicyError as error:
            raise ValueError(str(error).removeprefix(names.PREFIX)) from None
        return texts

    @property
    def default_policy(self) -> Policy:
        return _policy(self.defaults)

    @classmethod
    def load(cls, path: Path | None) -> Self:
        """The settings in a file, or the defaults if there is none."""
        if path is None:
            return cls()
        try:
            return cls.model_validate(yaml.safe_load(path.read_bytes()) or {})
        except OSError as error:
            raise GpupackError(f"can't read the settings in {path}: {error.strerror}") from None
        except yaml.YAMLError as error:
            raise GpupackError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
        except ValidationError as error:
            raise GpupackError(f"{path}: {first_problem(error)}") from None


def _policy(defaults: Mapping[str, str]) -> Policy:
    return Policy.parse({names.PREFIX + key: value for key, value in defaults.items()})
