"""Lists what a checkout offers to programs, manifests and settings files.

To record a release, run this file with that release's checkout as the working directory:

    python /path/to/tests/release/interface.py > tests/release/VERSION/interface.json
"""

import ast
import enum
import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import yaml

PACKAGES = ("agent", "certs", "cluster", "extender", "gpupack", "lab", "webhook")


def parameters(function):
    """Return the parameters as `name`, `name=` (optional), `*,name` (keyword only), `*` or `**`."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [
        stars.get(p.kind) or f"{'*,' * (p.kind is p.KEYWORD_ONLY)}{p.name}{'=' * (p.default is not p.empty)}"
        for p in found
    ]


def assigned(statements):
    """Return the names that these statements define."""
    names = []
    for node in statements:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names += [n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)]
    return names


def members(cls):
    """Return the public attributes that a class's own source and its bases' in this project define."""
    names = set()
    for each in cls.__mro__:
        if each.__module__.partition(".")[0] in PACKAGES and "[" not in each.__name__:
            (tree,) = ast.parse(inspect.getsource(each)).body
            names.update(assigned(tree.body))
            names.update(
                node.attr
                for node in ast.walk(tree)
                if isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and getattr(node.value, "id", "") == "self"
            )
    return sorted(name for name in names if not name.startswith("_"))


def python_names():
    """Return each public name with its parameters if it is callable, its value if it is text, or None."""
    found = {}
    for path in sorted(path for package in PACKAGES for path in Path(package).rglob("*.py")):
        parts = path.with_suffix("").parts[: -1 if path.stem == "__init__" else None]
        if any(part.startswith("_") for part in parts):
            continue
        module = importlib.import_module(".".join(parts))
        found[module.__name__] = None
        for name in assigned(ast.parse(path.read_text()).body):
            if name.startswith("_"):
                continue
            value, key = getattr(module, name), f"{module.__name__}:{name}"
            is_ours = inspect.isclass(value) and value.__module__ == module.__name__
            takes_arguments = inspect.isroutine(value) or (is_ours and not issubclass(value, enum.Enum))
            is_stored = module.__name__ == "cluster.names" and isinstance(value, str)
            found[key] = parameters(value) if takes_arguments else value if is_stored else None
            for member in members(value) if is_ours else ():
                attribute = getattr(value, member, None)
                found[f"{key}.{member}"] = parameters(attribute) if inspect.isroutine(attribute) else None
    return found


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
    from extender.server._service import Extender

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
    listed = {"python_names": python_names(), **{each.__name__: each() for each in LISTS}}
    one_name_a_line = re.sub(r"\n {3}|\n {2}(?=\])", "", json.dumps(listed, indent=1))
    print(one_name_a_line)
