"""Write the chart's values.schema.json. Its `settings` come from the services' own model.

Run `python -m deploy.values_schema` after changing values.yaml or cluster/settings.py.
"""

import json
from pathlib import Path
from typing import Any

from cluster.policy import POLICY_KEYS
from cluster.settings import Settings

Schema = dict[str, Any]

PATH = Path(__file__).parent / "chart" / "values.schema.json"


def section(**keys: Schema) -> Schema:
    """Return the schema of a map with only these keys, so that a misspelt key stops the install."""
    return {"type": "object", "additionalProperties": False, "properties": keys}


def array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def integer(least: int, most: int | None = None) -> Schema:
    return {"type": "integer", "minimum": least} | ({} if most is None else {"maximum": most})


def one_of(*words: str) -> Schema:
    return {"enum": list(words)}


def matching(pattern: str) -> Schema:
    return {"type": "string", "pattern": pattern}


TEXT: Schema = {"type": "string"}
FLAG: Schema = {"type": "boolean"}
OBJECT: Schema = {"type": "object"}
LABELS: Schema = {"type": "object", "additionalProperties": TEXT}
PORT = integer(1024, 65535)  # the webhook doesn't run as root
FOLDER = matching("^/")
RESOURCES = section(requests=OBJECT, limits=OBJECT)
IMAGE = section(
    repository=matching("^([^@\\s]*[^@\\s/])?$"),
    tag={"type": ["string", "integer"]},  # --set makes a number of a build's or a commit's digits
    digest=matching("^(sha256:[0-9a-f]{64})?$"),
    pullPolicy=one_of("Always", "IfNotPresent", "Never"),
)
POD = {
    "resources": RESOURCES,
    "priorityClassName": TEXT,
    "nodeSelector": LABELS,
    "tolerations": array(OBJECT),
    "affinity": OBJECT,
    "podAnnotations": LABELS,
    "podLabels": LABELS,
}


def values() -> Schema:
    chart = section(
        image=IMAGE,
        imagePullSecrets=array(section(name=TEXT)),
        settings=settings(),
        openshift=section(enabled=FLAG),
        certificates=section(
            provider=one_of("builtin", "cert-manager", "openshift"),
            issuerRef=section(name=TEXT, kind=TEXT, group=TEXT),
        ),
        webhook=section(
            enabled=FLAG,
            failurePolicy=one_of("Ignore", "Fail"),
            timeoutSeconds=integer(1, 30),
            excludeNamespaces=array(matching("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")),
            replicas=integer(0),
            port=PORT,
            probePort=PORT,
            hostNetwork=FLAG,
            **POD,
        ),
        scheduler=section(
            enabled=FLAG,
            replicas=integer(0),
            image=IMAGE,
            builtinRole=FLAG,
            flowSchema=FLAG,
            extraArgs=array(TEXT),
            extender=section(startupSeconds=integer(10, 86400), resources=RESOURCES),
            **POD,
        ),
        agent=section(
            runtime=one_of("legacy", "cdi", "nri", "host", "dra"),
            draNodeSelector=LABELS,
            runtimeClassName=TEXT,
            driverLibraries=FOLDER,
            kubeletRoot=FOLDER,
            privileged=FLAG,
            **POD,
        ),
        monitoring=section(
            namespaceLabel=one_of("namespace", "exported_namespace"),
            serviceMonitor=section(enabled=FLAG, interval=matching("^([0-9]+(ms|s|m|h))+$"), labels=LABELS),
            alerts=section(enabled=FLAG, labels=LABELS),
            dashboard=section(enabled=FLAG, labels=LABELS),
        ),
    )
    # Helm hands these to a chart that is another's dependency.
    chart["properties"] |= {"global": OBJECT, "enabled": FLAG}
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | chart


def settings() -> Schema:
    model = Settings.model_json_schema()
    schema = _plain(model, model["$defs"])
    # The model checks these in code, and takes numbers and lists as well as text.
    policy = {key.partition("/")[2]: {"type": ["string", "number", "array"]} for key in POLICY_KEYS}
    schema["properties"]["defaults"] = _or_null(section(**policy))
    # The chart refuses these two itself, with the remedy.
    schema["properties"]["pinning"]["enum"] += ["env", "cdi"]
    return schema


def _plain(schema: Schema, definitions: Schema) -> Schema:
    """Return pydantic's schema with its references inlined and only its constraints left."""
    if "$ref" in schema:
        return _plain(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    plain = {
        key: value for key, value in schema.items() if key not in ("$defs", "title", "description", "default")
    }
    if "properties" in plain:
        plain["properties"] = {
            key: _or_null(_plain(value, definitions)) for key, value in plain["properties"].items()
        }
    if "items" in plain:
        plain["items"] = _plain(plain["items"], definitions)
    if "anyOf" in plain:
        plain["anyOf"] = [_plain(choice, definitions) for choice in plain["anyOf"]]
    return plain


def _or_null(schema: Schema) -> Schema:
    """Return the schema with null allowed too, since a setting with no value keeps its default."""
    if "enum" in schema:
        return {"enum": [*schema["enum"], None]}
    if "anyOf" in schema:
        return {
            "anyOf": [*(choice for choice in schema["anyOf"] if choice != {"type": "null"}), {"type": "null"}]
        }
    return schema | {"type": [schema["type"], "null"]}


def text() -> str:
    """Return the schema file's text, with each value on one line where it fits."""
    return _layout(values(), "") + "\n"


def _layout(value: Any, indent: str) -> str:
    line = json.dumps(value)
    if not isinstance(value, dict) or len(indent) + len(line) < 100:
        return line
    inner = indent + "  "
    entries = (f"{inner}{json.dumps(key)}: {_layout(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"


if __name__ == "__main__":
    PATH.write_text(text())
