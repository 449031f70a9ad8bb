"""What the readers of HAMi's and KAI's manifests have in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from cluster.policy import Policy, PolicyError
from webhook.context import Denial
from webhook.patch import Path
from webhook.shapes import Template


@dataclass(slots=True)
class Translation:
    """A foreign request in gpupack's terms."""

    policy: Policy = field(default_factory=Policy)
    counts: dict[Path, int] = field(default_factory=dict)  # cards for each container that wants a share
    exclusive: bool = False  # it wants cards to itself
    exclusive_unless_sized: bool = False  # ... unless gpupack's own policy gives it a size
    warnings: list[str] = field(default_factory=list)

    def drop(self, key: str, why: str = "") -> None:
        """Add the warning for a key that has no equivalent."""
        self.warnings.append(f"{key} has no equivalent in gpupack, and is ignored{f'. {why}' * bool(why)}")


@dataclass(frozen=True, slots=True)
class System:
    name: str  # as in the setting `translate`
    title: str
    scheduler: str
    resources: tuple[str, ...]  # that only it offers
    requests: Callable[[Template], list[str]]  # the keys by which a pod asks it for a GPU
    hints: Callable[[Template], list[str]]  # the pod's other keys that only it reads
    translate: Callable[[Template], Translation]


def parsed(foreign_key: str, annotations: Mapping[str, str]) -> Policy:
    """Return the policy in these annotations of ours. Raises a `Denial` that names the foreign key."""
    try:
        return Policy.parse(annotations)
    except PolicyError as error:
        raise Denial(f"{foreign_key} can't be translated: {error}") from None
