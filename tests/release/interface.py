"""Lists what a checkout offers to scripts, manifests and settings files.

To record a release, run this file with that release's checkout as the working directory:

    python /path/to/tests/release/interface.py > tests/release/VERSION/interface.json
"""

import importlib
import json
import sys
from pathlib import Path

import yaml


def flags():
    """Return each command's flags, and its positional arguments by number."""
    import typer

    from gpupack import cli

    found = []
    for command in cli._COMMANDS:
        given = typer.main.get_command(cli._application([command])).commands[command].params
        options = [param for param in given if param.param_type_name == "option"]
        found += [f"{command} {flag}" for param in options for flag in (*param.opts, *param.secondary_opts)]
        found += [f"{command} argument {number + 1}" for number in range(len(given) - len(options))]
    return sorted(found)


def routes():
    """Return the extender's routes, which include the three that every service has."""
    from cluster.settings import Settings
    from extender.server.service import Extender

    app = Extender(None, Settings()).application()
    return sorted(f"{method} {route.path}" for route in app.routes for method in route.methods)


def metrics():
    """Return each metric as `name{labels}`."""
    from prometheus_client import REGISTRY

    from agent.metrics import GAUGES, Metrics

    for module in ("cluster.watch", "extender.metrics", "webhook.metrics"):
        importlib.import_module(module)
    labels = {f"gpupack_{name}": each for name, (each, _) in GAUGES.items()}
    for family in Metrics("node", 1, report=lambda: None, xids={}, writes={}).collect():
        labels[family.name] = family._labelnames
    for collector in REGISTRY._collector_to_names:
        if getattr(collector, "_name", "").startswith("gpupack_"):
            labels[collector._name] = collector._labelnames
    return sorted(f"{name}{{{','.join(each)}}}" for name, each in labels.items())


def annotations():
    from cluster.names import OWN_ANNOTATIONS
    from cluster.policy import POLICY_KEYS

    return sorted({*OWN_ANNOTATIONS, *POLICY_KEYS})


def schema_paths(schema, root=None, path=""):
    """Return every key path of a JSON schema, and `path=value` for each choice that a key accepts."""
    root = root or schema
    if "$ref" in schema:
        *_, section, name = schema["$ref"].split("/")
        return schema_paths(root[section][name], root, path)
    choices = schema.get("enum", [schema["const"]] if "const" in schema else [])
    found = {f"{path}={choice}" for choice in choices}
    for key, child in schema.get("properties", {}).items():
        found |= {f"{path}.{key}", *schema_paths(child, root, f"{path}.{key}")}
    for child in (*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else ())):
        found |= set(schema_paths(child, root, path))
    return sorted(found)


def settings():
    from cluster.settings import Settings

    return schema_paths(Settings.model_json_schema())


def chart_values():
    return schema_paths(json.loads(Path("deploy/chart/values.schema.json").read_text()))


def gpu_node_keys():
    definition = yaml.safe_load(Path("deploy/chart/crds/gpunodes.yaml").read_text())
    return [
        f"{version['name']}{path}"
        for version in definition["spec"]["versions"]
        for path in schema_paths(version["schema"]["openAPIV3Schema"])
    ]


LISTS = (flags, routes, metrics, annotations, settings, chart_values, gpu_node_keys)

if __name__ == "__main__":
    sys.path.insert(0, "")
    print(json.dumps({each.__name__: each() for each in LISTS}, indent=1))
