"""`gpupack mutate`."""

import json
import subprocess
import sys

import jsonpatch
import pytest
import typer
import yaml
from typer.testing import CliRunner

from cluster.errors import GpupackError
from cluster.settings import Settings
from gpupack.commands.mutate import mutate
from lab.hardware import A100, NodeSpec
from lab.manifests import pod
from tests.webhook.samples import (
    GPU,
    ONE_PINNED,
    POD_SHAPES,
    admitted,
    limits_of,
    policy_of,
    prefixed,
    workload,
)

POD = pod("p", "0.25")
SERVICE = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}}
TEXT = yaml.safe_dump_all([POD, SERVICE])
APP = typer.Typer()
APP.command()(mutate)


def run(content, *flags):
    content = yaml.safe_dump_all(content) if isinstance(content, list) else content
    return CliRunner().invoke(APP, ["-", *flags], input=content, catch_exceptions=False)


def objects(result):
    assert result.exit_code == 0, result.stderr
    return list(yaml.safe_load_all(result.stdout))


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace("'0.25'", "0.25"),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\t\n"),
        TEXT.replace("---\n", "---\n\ufeff"),
        f"# a comment\n---\n---\n# Source: empty.yaml\n---\n{TEXT}...\n---\n",
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [POD, SERVICE]}),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [POD, SERVICE]}, indent="\t"),
        json.dumps([POD, SERVICE]),
        json.dumps(
            {"apiVersion": "v1", "kind": "PodList", "items": [{k: POD[k] for k in ("metadata", "spec")}]}
        )
        + json.dumps(SERVICE),
    ],
    ids=range(11),
)
def test_files_as_people_save_them(content):
    assert objects(run(content)) == [admitted(POD), SERVICE]


def test_values_come_out_as_they_went_in():
    text = TEXT.replace("image: simulated", "args: [2024-01-01, 12:30, =, '1e3', 'y', '007']\n    80: x")
    result = run(text)
    assert objects(result)[0]["spec"]["containers"][0]["args"] == [
        "2024-01-01",
        "12:30",
        "=",
        "1e3",
        "y",
        "007",
    ]
    assert '- "1e3"\n    - "y"' in result.stdout


def test_a_shared_anchor_is_changed_in_one_place_only():
    text = """{apiVersion: v1, kind: Pod, metadata: {annotations: {gpupack.io/memory: 1Gi}}, spec: {
        containers: [{name: a, resources: &small {limits: {cpu: "1"}}}, {name: b, resources: *small}]}}"""
    [result] = objects(run(text))
    assert (limits_of(result, 0), limits_of(result, 1)) == ({"cpu": "1"} | ONE_PINNED, {"cpu": "1"})


def test_the_patch_the_json_and_the_reasons():
    result = run(TEXT, "-o", "patch")
    first, second = map(json.loads, result.stdout.splitlines())
    assert (jsonpatch.apply_patch(POD, first), second) == (admitted(POD), [])
    assert "  - tolerate the taint nvidia.com/gpu:NoSchedule" in result.stderr
    assert "# Service s: unchanged" in run(TEXT).stdout
    assert json.loads(run([POD], "-o", "json").stdout) == admitted(POD)


def test_a_workload_shows_what_its_pods_would_get():
    result = run([workload("CronJob", POD, {"models": "L4"})])
    assert "For each of its pods" in result.stdout
    assert "take gpupack.io/models: L4 from CronJob p" in result.stdout


def test_settings_namespaces_and_nodes_are_taken_into_account(tmp_path):
    (config := tmp_path / "settings.yaml").write_text("pinning: none")
    assert limits_of(objects(run([POD], f"--config={config}"))[0]) == {GPU: "1"}

    sized = pod("p", 0, policy={"memory": "9Gi"})
    namespace = namespace_with(sharing="mig")
    result = run([sized, namespace])
    assert objects(result)[0] == sized
    assert "its MIG profile depends on the nodes" in result.stderr
    node = NodeSpec("mig", A100, mig=["2g.10gb"]).manifest()
    result, _ = objects(run([node, sized, namespace]))
    assert limits_of(result) == {"nvidia.com/mig-2g.10gb": "1"}


@pytest.mark.parametrize("namespace", ["gpupack-system", "kube-system", "openshift-monitoring"])
def test_a_namespace_that_the_webhook_is_not_called_for_is_left_alone(namespace):
    written = pod("p", namespace=namespace)
    result = run([written])
    assert objects(result) == [written]
    assert f"gpupack leaves the namespace {namespace} alone" in result.stderr


def namespace_with(**policy):
    metadata = {"name": "default", "annotations": prefixed(policy)}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


@pytest.mark.parametrize(
    ("manifests", "warning"),
    [
        ([namespace_with(memory="6000")], "Did you mean 6000Mi?"),
        ([namespace_with(memroy="6Gi")], "Did you mean gpupack.io/memory?"),
        ([namespace_with(memroy="6Gi"), POD], "Pod p: on namespace default: gpupack.io/memroy is not"),
        ([workload("Job", POD, {"modles": "L4"})], "on Job p: gpupack.io/modles is not"),
        ([pod("p", labels=prefixed({"memory": "6Gi"}))], "reads gpupack.io/memory only as an annotation"),
        ([pod("p", "6Gi", resource="gpupack.io/memory")], "reads gpupack.io/memory only as an annotation"),
        ([workload("Job", pod("p", "0.3333"))], "will round nvidia.com/gpu: 0.3333 up to thousandths"),
    ],
)
def test_policy_that_would_not_do_what_it_seems_to_gets_a_warning(manifests, warning):
    result = run(manifests)
    assert (result.exit_code, result.stderr.count(warning)) == (0, 1)


def test_an_unquoted_annotation_is_read_and_warned_of():
    result = run([pod("p", 0, policy={"fraction": 0.5, "ignore": False})])
    assert policy_of(objects(result)[0]).items() >= {"fraction": "0.5", "ignore": "false"}.items()
    assert "put the value of gpupack.io/fraction in quotes" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no Kubernetes object"),
        ("a: [", "line 2: not valid YAML"),
        ("a:\n\tb: 1", "line 2 is indented with a tab"),
        ("a:\xa0b\nc: d", "line 1 has a no-break space"),
        ("name: {{ .Values.name }}", "line 1 is a template's. Render it first"),
        ("&a [*a]", "not valid YAML"),
        ("just text", "has no kind"),
        ("kind: Pod", "has no apiVersion"),
        (b"a: 1\n# caf\xe9", "line 2: not UTF-8"),
    ],
)
def test_a_file_that_can_t_be_read_says_why(content, message):
    with pytest.raises(GpupackError, match=message):
        run(content)


def aliased(levels, first="x"):
    """A Service whose aliases expand to 9 ** levels copies of `first`."""
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, levels + 1)]
    return "\n".join([yaml.safe_dump(SERVICE), f"a0: &a0 {first}", *lines, ""])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (aliased(9), "with its aliases expanded it exceeds the limit"),
        (aliased(4, "x" * 100_000), "with its aliases expanded it exceeds the limit"),
        ("---\n".join([aliased(4)] * 50), "with its aliases expanded it exceeds the limit"),
        ("a: " + "[" * 101 + "]" * 101, "nested deeper than the limit of 100"),
        ("[" * 101 + "]" * 101, "nested deeper than the limit of 100"),
        ("[" * 100_000 + "]" * 100_000, "nested deeper than the limit of 100"),
    ],
    ids=["aliases", "long text", "many documents", "deep YAML", "deep JSON", "very deep JSON"],
)
def test_a_file_beyond_the_limits_is_refused(content, message):
    with pytest.raises(GpupackError, match=message):
        run(content)


@pytest.mark.parametrize("escape", [r"\U00110000", r"\UFFFFFFFF"])
def test_an_escape_beyond_unicode_is_named_in_a_manifest_and_in_settings(escape, tmp_path):
    (settings := tmp_path / "settings.yaml").write_text(content := f'namespace: "{escape}"')
    for read in (lambda: run(content), lambda: Settings.load(settings)):
        with pytest.raises(GpupackError, match="Unicode character"):
            read()


def test_a_large_file_without_aliases_is_within_the_limits():
    large = SERVICE | {"values": [0] * 60_000}
    assert json.loads(run(json.dumps(large, separators=",:"), "-o", "json").stdout) == large


def test_bad_policy_is_reported_for_every_object_and_nothing_is_printed(tmp_path):
    bad = [
        pod("a", policy={"memory": None}),
        POD,
        workload("Job", pod("b", 0), {"memory": "1Gi"}),
        pod("c", "lots"),
    ]
    (file := tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(bad))
    command = [sys.executable, "-m", "gpupack", "mutate", file]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == ["Pod a", "Job b", "Pod c"]


@pytest.mark.parametrize(
    "other", [POD | {"kind": "pod"}, workload("Deployment", POD) | {"apiVersion": "v1"}], ids=range(2)
)
def test_containers_in_a_kind_that_is_not_reviewed_get_a_warning(other):
    result = run([other, SERVICE])
    assert objects(result) == [other, SERVICE]
    [warning] = result.stderr.splitlines()
    assert f"not checked, as gpupack doesn't review v1 {other['kind']}," in warning


def test_the_output_is_utf_8_in_any_locale():
    noted = SERVICE | {"note": "naïve"}
    result = CliRunner(charset="ascii").invoke(APP, ["-"], input=json.dumps(noted), catch_exceptions=False)
    assert yaml.safe_load(result.stdout_bytes) == noted


@pytest.mark.parametrize("path", POD_SHAPES, ids=lambda path: path.stem)
def test_every_pod_shape(path):
    [result] = objects(run(path.read_bytes()))
    assert (result != yaml.safe_load(path.read_bytes())) == path.read_text().startswith("# gpu: yes")
