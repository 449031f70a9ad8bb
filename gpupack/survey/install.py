"""Finding gpupack in a cluster: its settings, its webhook's registration and its scheduler."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import yaml
from pydantic import ValidationError

from cluster.errors import first_problem
from cluster.names import DEFAULT_SCHEDULER
from cluster.objects import ConfigMap, Lease
from cluster.settings import Settings, read_yaml
from gpupack.survey.client import Client, Gaps
from gpupack.survey.objects import Hook, WebhookConfiguration

NAME_LABEL, COMPONENT_LABEL = "app.kubernetes.io/name", "app.kubernetes.io/component"
SETTINGS, WEBHOOKS, LEASE = "the settings", "webhook configurations", "the scheduler's Lease"
DEFAULTS = "the defaults"

# A standby looks at the Lease every 2 to 4.4 s, and can be late by that twice: to see the last renewal, and
# to see it lapse.
_HANDOVER_SECONDS = 10
_CONFIG_MAP, _KEY = "gpupack-settings", "settings.yaml"

# "own": the extender serves the cluster's own kube-scheduler. "absent": there is no Lease.
Scheduler = Literal["running", "stopped", "absent", "own", "unknown"]


@dataclass(frozen=True)
class Registration:
    """gpupack's entry in a MutatingWebhookConfiguration."""

    name: str
    since: float
    hook: Hook


@dataclass(frozen=True)
class Install:
    settings: Settings
    source: str = DEFAULTS  # of the settings
    registration: Registration | None = None
    scheduler: Scheduler = "absent"
    has_config_map: bool = False  # the settings are from the cluster


async def find_install(client: Client, gaps: Gaps, config: Path | None, *, has_crd: bool) -> Install:
    """Return the webhook's registration, the scheduler's state, and the settings: `config`, if given."""
    configurations = await gaps.read(WEBHOOKS, client.list(WebhookConfiguration))
    registration = _ours(configurations or (), has_crd)
    if config is not None:
        settings, source = Settings.load(config), str(config)
    else:
        settings, source = await _installed_settings(client, gaps, registration)
    scheduler = await read_scheduler(client, gaps, settings)
    return Install(settings, source, registration, scheduler, config is None and source != DEFAULTS)


def _ours(configurations: Iterable[WebhookConfiguration], has_crd: bool) -> Registration | None:
    """Return gpupack's webhook: one with gpupack in its name or, if the CRD exists, a URL ending in /mutate.

    Without the chart it can have any name.
    """
    found = [
        Registration(meta.name, meta.creation_timestamp.timestamp() if meta.creation_timestamp else 0, hook)
        for configuration in configurations
        for meta in [configuration.metadata]
        for hook in configuration.webhooks
        if hook.sees_new_pods
    ]
    named = (each for each in found if _is_named_ours(each))
    by_url = (each for each in found if has_crd and each.hook.client_config.url.endswith("/mutate"))
    return next(named, None) or next(by_url, None)


def _is_named_ours(registration: Registration) -> bool:
    hook = registration.hook
    service = hook.client_config.service
    return "gpupack" in f"{registration.name} {hook.name} {service.name if service else ''}"


async def _installed_settings(
    client: Client, gaps: Gaps, registration: Registration | None
) -> tuple[Settings, str]:
    service = registration.hook.client_config.service if registration else None
    namespace = service.namespace if service else Settings().namespace
    found = await gaps.read(SETTINGS, client.get(ConfigMap, _CONFIG_MAP, namespace=namespace))
    if found is None and service is None:
        # Any team can make a ConfigMap of this name, so the search comes last, and takes the oldest.
        search = client.list(ConfigMap, params={"fieldSelector": f"metadata.name={_CONFIG_MAP}"})
        others = await gaps.read(SETTINGS, search) or ()
        found = min(others, key=lambda each: str(each.metadata.creation_timestamp), default=None)
    if found is None:
        return Settings(namespace=namespace), DEFAULTS

    source, namespace = f"ConfigMap {found.metadata.key}", found.metadata.namespace
    try:
        given = read_yaml(found.data.get(_KEY, ""))
        whole = {"namespace": namespace, **given} if isinstance(given, dict) else given
        return Settings.model_validate(whole), source
    except yaml.YAMLError:
        gaps.add(SETTINGS, f"{source} is not valid YAML")
    except ValidationError as error:
        gaps.add(SETTINGS, f"{source} is invalid, or for another version of gpupack: {first_problem(error)}")
    return Settings(namespace=namespace), DEFAULTS


async def read_scheduler(client: Client, gaps: Gaps, settings: Settings) -> Scheduler:
    """Return the state of gpupack's kube-scheduler, from its Lease."""
    if settings.scheduler_name == DEFAULT_SCHEDULER:
        return "own"
    lease = await gaps.read(LEASE, client.get(Lease, settings.scheduler_name, namespace=settings.namespace))
    return "unknown" if LEASE in gaps else _scheduler_state(lease, client.now())


def _scheduler_state(lease: Lease | None, now: float) -> Scheduler:
    if lease is None:
        return "absent"
    renewed = lease.spec.renew_time or lease.spec.acquire_time
    held_for = lease.spec.lease_duration_seconds if lease.spec.holder_identity else 0
    fresh = renewed is not None and now <= renewed.timestamp() + held_for + _HANDOVER_SECONDS
    return "running" if fresh else "stopped"
