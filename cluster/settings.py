"""The settings file: one YAML document in camelCase, shared by every service. Every key has a default."""

import difflib
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from cluster import files, names
from cluster.errors import GpupackError, first_problem
from cluster.hardware import AllocationPolicy
from cluster.policy import POLICY_KEYS, Policy, PolicyError

_DAY = 24 * 3600
_MAX_FILE_MIB = 1  # all that a ConfigMap can hold
PINNING_REMEDY = "Use plugin: pods that are running keep their cards, and waiting ones must be created again"
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"({names.OBJECT_NAME}/)?{_WORD}"


def _like(pattern: str, accepted: str) -> AfterValidator:
    """Return a validator that refuses text that doesn't match the pattern.

    Many of these values end up in pods, where the API server would refuse every GPU pod for one typo.
    """

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {accepted}")
        return text

    return AfterValidator(check)


_A_NAME = "a Kubernetes name: lower-case letters, digits, '-' and '.'"
Name = Annotated[str, _like(names.OBJECT_NAME, _A_NAME)]
ResourceName = Annotated[
    str, _like(r"[-a-z0-9.]+/[-\w.*]+", "a resource name, such as nvidia.com/gpu or nvidia.com/mig-*")
]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Section(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if isinstance(given, cls):
            return given
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(given, Mapping):
            raise ValueError(f"accepts a map with the keys {', '.join(keys)}")
        for key in given:
            if key not in keys and key not in cls.model_fields:
                close = difflib.get_close_matches(str(key), keys, n=1)
                hint = f"Did you mean {close[0]}? " if close else ""
                raise ValueError(f"unknown key {key!r}. {hint}Accepted: {', '.join(keys)}")
        # A key with nothing after it, as left by commenting out its contents, keeps its default.
        return {key: value for key, value in given.items() if value is not None}

    @field_validator("*", mode="before")
    @classmethod
    def _any_case(cls, given: Any, info: ValidationInfo) -> Any:
        """Return a keyword, or a list of them, as the setting spells it: `enforce` for `ENFORCE`."""
        keywords = _keywords(cls.model_fields[info.field_name or ""].annotation)

        def spelt(value: Any) -> Any:
            return keywords.get(value.strip().lower(), value) if isinstance(value, str) else value

        return [spelt(each) for each in given] if isinstance(given, list) else spelt(given)


def _keywords(annotation: Any) -> dict[str, str]:
    """Return the `Literal` strings anywhere in a type, by their lower-case spelling."""
    if get_origin(annotation) is Literal:
        return {word.lower(): word for word in get_args(annotation) if isinstance(word, str)}
    return {key: word for part in get_args(annotation) for key, word in _keywords(part).items()}


class Toleration(Section):
    key: Annotated[str, _like(f"({_KEY})?", "a taint's key, such as nvidia.com/gpu")] = ""
    operator: Literal["Exists", "Equal"] = "Equal"
    value: Annotated[str, _like(f"({_WORD})?", "a taint's value, such as present")] = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int | None = None

    @model_validator(mode="after")
    def _valid_on_a_pod(self) -> Self:
        if not self.key and self.operator != "Exists":
            raise ValueError("give a key, or operator: Exists to tolerate every taint")
        if self.value and self.operator == "Exists":
            raise ValueError("a value needs operator: Equal")
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ValueError("tolerationSeconds needs effect: NoExecute")
        return self


class Certificates(Section):
    lifetime_seconds: float = Field(default=365 * _DAY, ge=1, le=36500 * _DAY)
    ca_lifetime_seconds: float = Field(default=3650 * _DAY, ge=1, le=36500 * _DAY)
    overlap_seconds: Seconds = 3600

    @model_validator(mode="after")
    def _time_for_the_overlap(self) -> Self:
        if self.overlap_seconds > self.ca_lifetime_seconds / 3:
            raise ValueError(
                "overlapSeconds can be at most a third of caLifetimeSeconds: "
                "that is what an old CA has left when it is replaced"
            )
        return self


class Placement(Section):
    allocation_policy: AllocationPolicy = "any"  # anything else must match the device plugin's
    several_replicas_on_mps: bool = False
    stale_after_seconds: Seconds = 120
    warm_up_seconds: Seconds = 600
    peak_margin: float = Field(default=0.1, ge=0, le=10)
    stray_allowance_mib: int = Field(default=64, ge=0, alias="strayAllowanceMiB")
    short_list_above: int = Field(default=32, ge=0)
    max_kept_rooms: int = Field(default=8, ge=0)
    keep_among_equals_seconds: Seconds = 300


class Holder(Section):
    image: str = Field(default="registry.k8s.io/pause:3.10", min_length=1)
    image_pull_secrets: tuple[Name, ...] = ()
    priority_class_name: Name = "gpupack-holder"
    owner: Name = "gpupack-holders"  # a ConfigMap in our namespace
    start_timeout_seconds: float = Field(default=15, gt=0, le=20)  # within the scheduler's wait for a bind
    linger_seconds: Seconds = 10


class Autoscaler(Section):
    placeholders: Literal["none", "cluster-autoscaler", "karpenter"] = "none"
    delay_seconds: Seconds = 15  # how long a pod waits before it gets a placeholder
    max_placeholders: int = Field(default=10, ge=1, le=100)
    timeout_seconds: Seconds = 900  # how long a placeholder may wait for its node


class Evictions(Section):
    preempt: bool = True
    over_size: bool = True
    idle: bool = False
    defragment: bool = False
    unhealthy: bool = False
    dry_run: bool = False
    max_moves: int = Field(default=8, ge=1, le=64)  # that `defragment` makes for one pod
    max_per_minute: int = Field(default=30, ge=1)
    cool_down_seconds: Seconds = 300

    @property
    def any_on(self) -> bool:
        return self.preempt or self.over_size or self.idle or self.defragment or self.unhealthy


class Lending(Section):
    after_seconds: Seconds = 600  # from when a pod first uses its card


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
    resource_names: tuple[ResourceName, ...] = Field(
        default=(names.GPU, names.GPU + names.SHARED_SUFFIX, names.MIG_PREFIX + "*"), min_length=1
    )
    runtime_class_name: Annotated[str, _like(f"({names.OBJECT_NAME})?", _A_NAME)] = ""
    pinning: Literal["none", "plugin"] = "plugin"
    memory_limit: Literal["none", "auto"] = "none"  # applies only to pinned pods
    limiter_library: Annotated[str, _like(r"(/[-\w./]+)?", "a file's absolute path on the nodes")] = ""
    framework_controls: bool = True  # sets the variables that can harm no program
    translate: tuple[Literal["hami", "kai"], ...] = ()  # whose manifests the webhook takes as they are
    defaults: dict[str, str] = Field(default_factory=dict)  # policy annotations, without their prefix
    certificates: Certificates = Certificates()
    placement: Placement = Placement()
    holder: Holder = Holder()
    agent: Agent = Agent()
    evictions: Evictions = Evictions()
    lending: Lending = Lending()
    autoscaler: Autoscaler = Autoscaler()

    @field_validator("pinning", mode="before")
    @classmethod
    def _not_removed(cls, given: Any) -> Any:
        if str(given).strip().lower() in ("env", "cdi"):
            raise ValueError(f"{given} was removed in 0.2.0. {PINNING_REMEDY}")
        return given

    @field_validator("selector", mode="before")
    @classmethod
    def _valid_selector(cls, given: Any) -> Any:
        if isinstance(given, str) and given.strip().lower() == "auto":
            return "auto"
        if not isinstance(given, Mapping):
            raise ValueError('accepts auto, {} for none, or labels such as {nvidia.com/gpu.present: "true"}')
        for key, value in given.items():
            if not isinstance(value, str) or not re.fullmatch(f"{_KEY}=({_WORD})?", f"{key}={value}"):
                raise ValueError(f'{key}: {value!r} is not a label, such as nvidia.com/gpu.present: "true"')
        return given

    @field_validator("defaults", mode="before")
    @classmethod
    def _valid_policy(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        texts = {key: _comma_list(key, value) for key, value in given.items() if value is not None}
        accepted = [key.removeprefix(names.PREFIX) for key in POLICY_KEYS]
        if unknown := [key for key in texts if key not in accepted]:
            raise ValueError(f"unknown key {unknown[0]!r}. Accepted: {', '.join(accepted)}")
        try:
            Policy.parse({names.PREFIX + key: value for key, value in texts.items()})
        except PolicyError as error:
            raise ValueError(str(error).removeprefix(names.PREFIX)) from None
        return texts

    @model_validator(mode="after")
    def _limits_need_pinning(self) -> Self:
        if self.pinning == "none" and (self.memory_limit == "auto" or self.limiter_library):
            key = "limiterLibrary" if self.limiter_library else "memoryLimit: auto"
            raise ValueError(f"{key} limits only pinned pods. Remove it, or set pinning: plugin")
        return self

    def exempts(self, namespace: str) -> bool:
        """Return whether the webhook is skipped for a namespace: gpupack's own, and the system's."""
        system = re.fullmatch(r"kube-(system|public|node-lease)|openshift(-.*)?", namespace)
        return namespace == self.namespace or system is not None

    @classmethod
    def load(cls, path: Path | None) -> Self:
        """Return the settings in a file of them or of the chart's values. With no path, the defaults."""
        if path is None:
            return cls()
        try:
            return cls.model_validate(read_yaml(files.read_text(path, _MAX_FILE_MIB)))
        except yaml.YAMLError as error:
            raise GpupackError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
        except ValidationError as error:
            problem = first_problem(error).replace("a valid tuple", "a list").replace("Tuple", "The list")
            raise GpupackError(f"{path}: {problem}") from None


def read_yaml(text: str) -> Any:
    """Return a settings file's content, for `Settings.model_validate`. Raises `yaml.YAMLError`.

    No-break and zero-width spaces, which come with text copied from a web page, are read as they look.
    """
    visible = re.sub("[\u200b-\u200f\u2060\ufeff]", "", unicodedata.normalize("NFKC", text))
    given = files.load(visible, files.TextLoader) or {}
    is_chart_values = isinstance(given, dict) and ("settings" in given or "image" in given)
    return (given.get("settings") or {}) if is_chart_values else given


def _comma_list(key: str, value: object) -> str:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | int | float) for item in items):
        raise ValueError(f"{key}: accepts text, as its annotation does, or a list of it")
    return ",".join(map(str, items))
