"""The variables that tell a GPU container its size, and hold its framework to it. None replaces its own.

| variable                         | what it does                                     | set                  |
|----------------------------------|--------------------------------------------------|----------------------|
| GPUPACK_MEMORY_MIB, _FRACTION    | nothing: they are for the pod's own flags        | always               |
| TF_FORCE_GPU_ALLOW_GROWTH        | TensorFlow takes memory as it needs it; no cap   | `frameworkControls`  |
| CUPY_GPU_MEMORY_LIMIT            | caps CuPy's pool                                 | `frameworkControls`  |
| CUDA_MPS_PINNED_DEVICE_MEM_LIMIT | caps each process under MPS; nothing otherwise   | `frameworkControls`  |
| PYTORCH_CUDA_ALLOC_CONF          | caps PyTorch from 2.10; older ones fail on it    | `framework: pytorch` |
| XLA_PYTHON_CLIENT_MEM_FRACTION   | caps JAX, which fails if its new name is set too | `framework: jax`     |
| XLA_PYTHON_CLIENT_PREALLOCATE    | in its place until `auto` has a size; no cap     | `framework: jax`     |
"""

from collections.abc import Iterator

from cluster import names
from cluster.objects import Json
from cluster.policy import Framework, Policy
from cluster.settings import Settings
from webhook.shapes import ContainerWithEnv

MIB_VARIABLE, FRACTION_VARIABLE = "GPUPACK_MEMORY_MIB", "GPUPACK_MEMORY_FRACTION"
_FRACTION = f"$({FRACTION_VARIABLE})"
# By framework: the variable, its value, and the variables that rule it out.
FRAMEWORKS: dict[Framework, tuple[str, str, tuple[str, ...]]] = {
    "pytorch": (
        "PYTORCH_CUDA_ALLOC_CONF",
        f"per_process_memory_fraction:{_FRACTION}",
        ("PYTORCH_ALLOC_CONF",),
    ),
    "jax": ("XLA_PYTHON_CLIENT_MEM_FRACTION", _FRACTION, ("XLA_CLIENT_MEM_FRACTION",)),
}
_GROWTH = {"name": "TF_FORCE_GPU_ALLOW_GROWTH", "value": "true"}
_JAX_GROWTH = {"name": "XLA_PYTHON_CLIENT_PREALLOCATE", "value": "false"}
_MPS_LIMIT = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
_ONLY_CAPS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", _MPS_LIMIT)  # they make no program take more


def sizes() -> list[Json]:
    """Return the two variables that come first, so that the container's own can refer to them."""
    return [_reading(MIB_VARIABLE, names.TOLD_MIB), _reading(FRACTION_VARIABLE, names.TOLD_FRACTION)]


def controls(
    container: ContainerWithEnv, policy: Policy, cards: int, settings: Settings, *, pinned: bool
) -> Iterator[Json]:
    """Yield the variables that come last, as they refer to the first two."""
    for framework in policy.frameworks or ():
        name, value, rivals = FRAMEWORKS[framework]
        if not policy.sized:  # a cap at a guess could keep its real peak from ever being seen
            yield from [_JAX_GROWTH] if framework == "jax" else ()
        elif not container.variables.keys() & rivals:
            yield {"name": name, "value": value}
    if container.env_from:  # these would override the pod's own, which it may read from there
        if pinned and settings.memory_limit == "auto":  # and those would override the agent's
            yield _reading(names.MEMORY_LIMIT_VARIABLE, names.TOLD_LIMIT)
    elif settings.framework_controls and policy.sized:
        yield _GROWTH
        yield _reading("CUPY_GPU_MEMORY_LIMIT", names.TOLD_BYTES)
        limits = ",".join(f"{index}=$({MIB_VARIABLE})M" for index in range(min(cards, 64)))
        yield {"name": _MPS_LIMIT, "value": limits}


def fills_its_size(container: ContainerWithEnv, policy: Policy) -> bool:
    """Return whether a program takes all that it is told, so that a margin would compound."""
    values = [value for name, value in container.variables.items() if name not in _ONLY_CAPS]
    text = str(container.command + container.args + values)
    is_jax = policy.sized and "jax" in (policy.frameworks or ())
    return is_jax or FRACTION_VARIABLE in text or MIB_VARIABLE in text


def is_ours(entry: Json) -> bool:
    """Return whether admission may have added a variable."""
    reads_ours = names.PREFIX in str(entry.get("valueFrom")) or "$(GPUPACK_MEMORY_" in str(entry.get("value"))
    return reads_ours or entry in (_GROWTH, _JAX_GROWTH)


def own_limit_variable(container: ContainerWithEnv) -> str:
    """Return a variable of NVIDIA's memory limit that the container sets itself, or ""."""
    ours = _reading(names.MEMORY_LIMIT_VARIABLE, names.TOLD_LIMIT)
    named = (entry.get("name") for entry in container.env if isinstance(entry, dict) and entry != ours)
    return next(
        (name for name in named if name in (names.MEMORY_LIMIT_VARIABLE, names.MEMORY_REQUEST_VARIABLE)), ""
    )


def _reading(name: str, annotation: str) -> Json:
    field = {"apiVersion": "v1", "fieldPath": f"metadata.annotations['{annotation}']"}
    return {"name": name, "valueFrom": {"fieldRef": field}}
