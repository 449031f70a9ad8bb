"""`explain` on a workload or on nothing, and `doctor --dependents`."""

import pytest
from typer import BadParameter

from cluster import names
from gpupack.explain.target import Target, parse_targets
from gpupack.survey.workloads import CronJob, Deployment, Job, ReplicationController, StatefulSet
from lab.hardware import GPU_TAINT
from lab.manifests import deployment, pod
from lab.wait import eventually
from tests.tools.scenes import OURS, add_node, add_settings, admitted, hold_lease, limited_user, report


def workload(kind, template, replicas=1, **spec):
    manifest = deployment(template, replicas) | {"kind": kind}
    if kind in ("Job", "CronJob"):
        template = manifest["spec"]["template"]
        template["spec"]["restartPolicy"] = "Never"
        job = {"template": template, "parallelism": replicas}
        manifest |= {"apiVersion": "batch/v1", "spec": job}
        if kind == "CronJob":
            manifest["spec"] = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job}}
    manifest["spec"] |= spec
    return manifest


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("p", Target("p")),
        ("Pod/p", Target("p")),
        ("team/p", Target("p", "team")),
        ("team/pod/p", Target("p", "team")),
        ("team/Deployment/p", Target("p", "team", Deployment)),
        *(
            (f"{word}/p", Target("p", None, Deployment))
            for word in ("deploy", "deployment.apps", "deployments.v1.apps")
        ),
        ("sts/p", Target("p", None, StatefulSet)),
        ("job.batch/p", Target("p", None, Job)),
        ("cj/p", Target("p", None, CronJob)),
        ("rc/p", Target("p", None, ReplicationController)),
    ],
)
def test_names_are_read_as_kubectl_reads_them(text, target):
    assert parse_targets(text, None)[-1] == target


@pytest.mark.parametrize(
    "text", ["", "deploy/", "svc/p", "team/svc/p", "other/deploy/p", "a/b/c/d", "deploy/P"]
)
def test_other_names_are_refused(text):
    with pytest.raises(BadParameter):
        parse_targets(text, "team")


def test_workloads_and_the_summary_are_explained_also_to_a_user_of_one_namespace(
    plane, kube, controllers, gpupack, explain
):
    hold_lease(plane)
    report(kube, add_node(kube, replicas=4))
    plane.create_namespace("jobs")
    kube.create(admitted("train", 9, namespace="jobs"))
    for kind, name in (("Deployment", "web"), ("StatefulSet", "db"), ("Job", "train")):
        kube.create(workload(kind, admitted(name, policy={"memory": "80Gi"}), 2))
        kube.create(workload(kind, admitted(f"no-{name}", priorityClassName="missing")))
    kube.create(workload("Job", admitted("queued"), suspend=True))
    kube.create(workload("Deployment", admitted("off"), 0))
    eventually(lambda: len(kube.list("Pod")) == 6)

    for name, waiting in (("deploy/web", 2), ("sts/db", 1), ("job/train", 2)):
        found = explain(name)
        assert (found["cause"], found["waitingPods"], found["wantedPods"]) == ("never-fits", waiting, 2)
        assert found["example"]["pod"] in found["groups"][0]["pods"]
        failed = name.replace("/", "/no-")
        eventually(lambda failed=failed: "no PriorityClass with name missing" in explain(failed)["summary"])
    assert (explain("job/queued")["cause"], explain("deploy", "off")["cause"]) == ("gated", "ended")
    assert explain("jobs/train")["namespace"] == "jobs", "a namespace may be named like a kind"
    assert "holds 22500Mi" in gpupack("explain", "deployment.apps/web", "-A").out
    assert "can't create a pod" in gpupack("explain", "deploy/no-web").out
    assert "there is no deployment gone" in gpupack("explain", "deploy/gone").err

    assert (explain()["waitingPods"], explain("-n", "jobs")["waitingPods"]) == (6, 1)
    assert "default/Deployment/web" in gpupack("explain").out
    user = "--kubeconfig", limited_user(plane, in_default=["pods", "events", "jobs"])
    assert (explain(*user)["namespace"], explain(*user)["waitingPods"]) == ("default", 5)
    assert explain("jobs/train", *user)["workload"] == "Job/train"
    assert "access denied" in gpupack("explain", "deploy/web", *user).err


def test_doctor_lists_what_an_uninstall_would_affect(plane, kube, gpupack):
    add_settings(plane, "translate: [kai]")
    add_node(kube, taints=[GPU_TAINT])
    tolerant = {"tolerations": [{"key": names.GPU, "operator": "Exists"}]}
    size = {"policy": {"memory": "6Gi"}}
    kube.create(workload("Deployment", pod("plain", **tolerant)))
    kube.create(workload("Deployment", pod("cpu", 0)))
    kube.create(workload("Deployment", pod("sized", **size, **tolerant)))
    kube.create(admitted("notebook", **size))
    assert gpupack("doctor", "--dependents").code == 0

    kube.create(workload("CronJob", pod("only-size", 0, **size, **tolerant)))
    kube.create(workload("StatefulSet", pod("intolerant")))
    kube.create(workload("Job", pod("routed", schedulerName=OURS, **tolerant)))
    kube.create(workload("Deployment", pod("kai", 0, annotations={"gpu-fraction": "0.5"}, **tolerant)))
    found = gpupack("doctor", "--dependents", "-o", "json")

    assert found.code == 1
    assert {each["workload"]: each["check"] for each in found.json["dependents"]} == {
        "Deployment/sized": "size",
        "Pod/notebook": "no-template",
        "CronJob/only-size": "no-gpu",
        "StatefulSet/intolerant": "toleration",
        "Job/routed": "scheduler",
        "Deployment/kai": "translated",
    }
    assert "Change 4 workloads before" in gpupack("doctor", "--dependents").out
    assert gpupack("doctor", "--dependents", "-n", "kube-system").code == 0
