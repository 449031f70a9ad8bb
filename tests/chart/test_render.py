"""What `helm template` makes of the chart."""

import importlib.metadata
import json
import re

import pytest
import yaml

from cluster.settings import Settings
from deploy import values_schema
from extender.server.scheduler_config import scheduler_configuration
from lab import helm
from tests.chart.rendered import (
    EVERY_OPTION,
    containers,
    defaults,
    documents,
    file_in,
    named,
    pod_of,
    template,
)

CHART = helm.chart_dir()


@pytest.mark.parametrize("values", [{}, EVERY_OPTION], ids=["defaults", "every option"])
def test_two_renders_are_identical(values):
    first, second = template(values=values), template(values=values)
    assert first.returncode == 0, first.stderr
    assert first.stdout == second.stdout


def test_nothing_needs_a_live_cluster():
    sources = "".join(file.read_text() for file in (CHART / "templates").iterdir())
    assert not re.search(r"{{[^}]*\b(lookup|rand[A-Z]\w+|uuidv4|gen[A-Z]\w+|now)\b", sources)


def test_the_chart_and_the_package_have_one_version():
    version = importlib.metadata.version("gpupack")
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version


def test_the_values_schema_is_in_step_with_the_settings():
    assert values_schema.PATH.read_text() == values_schema.text(), "run `python -m deploy.values_schema`"


def test_every_setting_reaches_the_services_unchanged():
    settings = Settings(pinning="none", selector={"gpu": "true"}, defaults={"strategy": "spread"})
    objects = helm.render({"settings": settings.model_dump(mode="json", by_alias=True)})
    assert Settings.model_validate(file_in(objects, "gpupack-settings")) == settings


@pytest.mark.parametrize(
    "settings",
    [None, {}, dict.fromkeys(Settings().model_dump(by_alias=True))],
    ids=["null", "empty", "all null"],
)
def test_settings_left_out_keep_their_defaults(settings):
    objects = helm.render({"settings": settings})
    assert Settings.model_validate(file_in(objects, "gpupack-settings")) == Settings()
    assert [obj for obj in objects if "Role" in obj["kind"]] == [o for o in defaults() if "Role" in o["kind"]]


def test_any_namespace_and_scheduler_name_go_all_the_way_through():
    # A name of digits is a number to YAML wherever it isn't quoted.
    objects = helm.render(EVERY_OPTION | {"settings": {"schedulerName": "456"}}, namespace="123")
    assert {obj["metadata"].get("namespace") for obj in objects} == {"123", None}
    assert {subject["namespace"] for obj in objects for subject in obj.get("subjects", [])} == {"123"}
    assert "gpupack-system" not in json.dumps(objects)
    assert (
        file_in(objects, "gpupack-settings").items() >= {"namespace": "123", "schedulerName": "456"}.items()
    )
    assert "--lease=123/456" in containers(pod_of(objects, "scheduler"))["extender"]["args"]


@pytest.mark.parametrize("settings", [{}, {"schedulerName": "gpus", "pinning": "none"}])
def test_kube_schedulers_configuration_is_what_the_command_prints(settings):
    objects = helm.render({"settings": settings}, namespace="other")
    given = Settings.model_validate(file_in(objects, "gpupack-settings"))
    printed = scheduler_configuration("http://127.0.0.1:8888", given)
    assert file_in(objects, "gpupack-scheduler") == printed


def test_changed_settings_restart_every_service():
    changed = helm.render({"settings": {"mode": "audit"}})
    for component in ("webhook", "scheduler", "agent"):
        assert pod_of(changed, component)["metadata"] != pod_of(defaults(), component)["metadata"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"setings": {}}, "setings"),
        ({"settings": {"pinning": True}}, "pinning"),
        ({"settings": {"pinning": "env"}}, "Use plugin"),
        ({"settings": {"pinning": "cdi"}}, "Use plugin"),
        ({"image": {"repository": ""}}, "image.repository"),
        ({"settings": {"placement": {"peakMargn": 1}}}, "peakMargn"),
        ({"settings": {"defaults": {"stratgy": "pack"}}}, "stratgy"),
        ({"settings": {"namespace": "other"}}, "choose the namespace with --namespace"),
        ({"settings": {"schedulerName": "default-scheduler"}}, "two schedulers would place every pod"),
        ({"webhook": {"failurePolicy": "ignore"}}, "failurePolicy"),
        ({"image": {"repository": "example.com/gpupack:1.0"}}, "image.tag"),
        ({"agent": {"runtime": "host", "privileged": False}}, "needs agent.privileged"),
        ({"agent": {"nodeSelector": {"gpu": True}}}, "nodeSelector"),
    ],
)
def test_bad_values_stop_the_install_and_are_named(values, cause):
    done = template(values=values)
    assert done.returncode != 0
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("cluster", "tag"),
    [
        ("v1.33.4-eks-e386d34", "v1.33.4"),
        ("v1.32.6-gke.1125000", "v1.32.6"),
        ("v1.30.14+5e1f2a0", "v1.30.14"),
        ("1.35", "v1.35.0"),
    ],
)
def test_kube_scheduler_has_the_clusters_version(cluster, tag):
    pod = pod_of(documents(template(f"--kube-version={cluster}").stdout), "scheduler")
    assert containers(pod)["kube-scheduler"]["image"] == f"registry.k8s.io/kube-scheduler:{tag}"


def test_an_old_cluster_is_refused():
    assert ">=1.30" in template("--kube-version=1.29.9").stderr


def test_the_namespace_default_is_refused():
    assert "--namespace gpupack-system" in template("--namespace=default").stderr


@pytest.mark.parametrize(
    ("flag", "image"),
    [
        (
            "image.repository=localhost:5000/gpupack",
            f"localhost:5000/gpupack:{importlib.metadata.version('gpupack')}",
        ),
        ("image.tag=12345678", "gpupack:12345678"),
        (f"image.digest=sha256:{'a' * 64}", f"gpupack@sha256:{'a' * 64}"),
    ],
)
def test_the_image_is_named_as_typed(flag, image):
    pod = pod_of(documents(template(f"--set={flag}").stdout), "agent")
    assert containers(pod)["agent"]["image"] == image


def test_a_tag_of_digits_in_a_values_file_keeps_its_digits():
    pod = pod_of(helm.render({"image": {"tag": 20261225}}), "agent")
    assert containers(pod)["agent"]["image"] == "gpupack:20261225"


def test_every_container_has_probes_and_requests():
    for component in ("webhook", "scheduler", "agent"):
        for container in containers(pod_of(defaults(), component)).values():
            assert {"livenessProbe", "readinessProbe"} <= set(container)
            assert {"cpu", "memory"} == set(container["resources"]["requests"])


@pytest.mark.parametrize(
    ("runtime", "runtime_class", "variable", "label"),
    [
        ("legacy", None, "NVIDIA_VISIBLE_DEVICES", None),
        ("cdi", "nvidia", "NVIDIA_VISIBLE_DEVICES", "nvidia.com/gpu.present"),
        ("nri", None, "NODE_NAME", "nvidia.com/gpu.present"),
        ("host", None, "LD_LIBRARY_PATH", "cloud.google.com/gke-gpu"),
    ],
)
def test_the_agent_gets_nvml_in_its_runtimes_way(runtime, runtime_class, variable, label):
    pod = pod_of(helm.render({"agent": {"runtime": runtime}}), "agent")
    assert pod["spec"].get("runtimeClassName") == runtime_class
    assert variable in [each["name"] for each in containers(pod)["agent"]["env"]]
    assert set(pod["spec"]["nodeSelector"]) == {"kubernetes.io/os", label} - {None}
    assert ("nvidia.cdi.k8s.io/container.agent" in pod["metadata"]["annotations"]) == (runtime == "nri")


def test_the_agent_follows_gpu_pods_to_their_nodes():
    toleration = {"key": "team", "value": "ml"}
    spec = pod_of(
        helm.render({"settings": {"selector": {"gpu": "yes"}, "tolerations": [toleration]}}), "agent"
    )["spec"]
    assert spec["nodeSelector"]["gpu"] == "yes"
    assert toleration in spec["tolerations"]


def test_an_unprivileged_agent_asks_for_nothing_that_would_abort_it():
    agent = containers(pod_of(helm.render({"agent": {"privileged": False}}), "agent"))["agent"]
    assert agent["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert "NVIDIA_MIG_MONITOR_DEVICES" not in [each["name"] for each in agent["env"]]


@pytest.mark.parametrize("provider", ["cert-manager", "openshift"])
def test_an_outside_issuers_secret_is_mounted_and_its_ca_injected(provider):
    objects = helm.render({"certificates": {"provider": provider}})
    injection = named(objects, "MutatingWebhookConfiguration", "gpupack")["metadata"]["annotations"]
    if provider == "cert-manager":
        name = injection["cert-manager.io/inject-ca-from"].removeprefix("gpupack-system/")
        certificate = named(objects, "Certificate", name)["spec"]
        assert certificate["dnsNames"] == ["gpupack-webhook.gpupack-system.svc"]
        assert named(objects, "Issuer", certificate["issuerRef"]["name"])
        secret = certificate["secretName"]
    else:
        assert injection["service.beta.openshift.io/inject-cabundle"] == "true"
        service = named(objects, "Service", "gpupack-webhook")["metadata"]["annotations"]
        secret = service["service.beta.openshift.io/serving-cert-secret-name"]
    pod = pod_of(objects, "webhook")
    webhook = containers(pod)["webhook"]
    assert {"name": "tls", "secret": {"secretName": secret}} in pod["spec"]["volumes"]
    (folder,) = (mount["mountPath"] for mount in webhook["volumeMounts"] if mount["name"] == "tls")
    assert f"--tls-dir={folder}" in webhook["args"]
    assert not any("secrets" in rule.get("resources", ()) for obj in objects for rule in obj.get("rules", []))


def test_monitoring_reaches_every_service_and_carries_the_files_whole():
    objects = helm.render(EVERY_OPTION)
    monitor = named(objects, "ServiceMonitor", "gpupack")["spec"]
    for component in ("webhook", "scheduler", "agent"):
        service, pod = named(objects, "Service", f"gpupack-{component}"), pod_of(objects, component)
        assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        scraped = {endpoint["port"] for endpoint in monitor["endpoints"]}
        (port,) = (port for port in service["spec"]["ports"] if port["name"] in scraped)
        opened = [each for container in containers(pod).values() for each in container["ports"]]
        assert {"name": port["name"], "containerPort": port["port"]} in opened
    for endpoint in monitor["endpoints"]:
        assert ("authorization" in endpoint) == (endpoint.get("scheme") == "https")
    alerts = yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())
    assert named(objects, "PrometheusRule", "gpupack")["spec"] == alerts
    dashboard = named(objects, "ConfigMap", "gpupack-dashboard")["data"]["gpupack.json"]
    assert json.loads(dashboard) == json.loads((CHART / "files" / "dashboard.json").read_text())
