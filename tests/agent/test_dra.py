"""The agent's view of claims and taints, and its copy of the DRA driver's CDI spec."""

import asyncio
import json

import pytest
import yaml

from agent.dra import cdi
from agent.dra.source import DraSource
from agent.pods import NodePod
from cluster import names
from cluster.api import Api
from cluster.dra import API_VERSION, DRIVER, claim_for_card
from cluster.errors import GpupackError
from cluster.settings import Settings
from lab.helm import NAMESPACE
from lab.manifests import pod

CARDS = {"gpu-0": "GPU-a", "gpu-1": "GPU-b"}


def write_spec(folder, uid="uid", nodes=(["/dev/nvidia0"], ["/dev/nvidia1"]), **changes):
    devices = [
        {"name": f"{uid}-{name}", "containerEdits": {"deviceNodes": [{"path": path} for path in paths]}}
        for name, paths in zip(CARDS, nodes, strict=False)
    ]
    common = {"deviceNodes": [{"path": "/dev/nvidiactl"}]}
    spec = {
        "cdiVersion": "0.5.0",
        "kind": "k8s.gpu.nvidia.com/claim",
        "devices": devices,
        "containerEdits": common,
    }
    (folder / f"k8s.gpu.nvidia.com-claim_{uid}.yaml").write_text(yaml.safe_dump(spec | changes))


def test_the_copy_names_each_card_by_its_uuid(tmp_path):
    write_spec(tmp_path)
    cdi.copy_spec(tmp_path, "uid", CARDS)
    copy = json.loads((tmp_path / "gpupack.io-gpu.json").read_text())
    assert (copy["kind"], [each["name"] for each in copy["devices"]]) == (
        "gpupack.io/gpu",
        ["GPU-a", "GPU-b"],
    )
    assert copy["containerEdits"] == {"deviceNodes": [{"path": "/dev/nvidiactl"}]}


@pytest.mark.parametrize(
    "surprise",
    [
        {"uid": "another"},
        {"kind": "nvidia.com/gpu"},
        {"devices": None},
        {"nodes": [["/dev/nvidia0"]]},
        {"nodes": [["/dev/nvidia0"], ["/dev/nvidia0", "/dev/nvidia1"]]},
        {"containerEdits": {"deviceNodes": [{"path": "/dev/nvidia1"}]}},
    ],
    ids=str,
)
def test_a_surprise_names_the_file_and_writes_nothing(tmp_path, surprise):
    write_spec(tmp_path, **surprise)
    with pytest.raises(GpupackError, match=r"claim_uid\.yaml"):
        cdi.copy_spec(tmp_path, "uid", CARDS)
    assert not list(tmp_path.glob("gpupack*"))


def test_it_sees_other_pods_claims_but_not_those_with_admin_access(plane, kube, tmp_path):
    devices = [{"name": name, "attributes": {"uuid": {"string": uuid}}} for name, uuid in CARDS.items()]
    pool = {"name": "n", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": "n", "pool": pool, "devices": devices}
    kube.create({"apiVersion": API_VERSION, "kind": "ResourceSlice", "metadata": {"name": "n"}, "spec": spec})
    plane.create_namespace(NAMESPACE)
    kube.patch(
        "Namespace", NAMESPACE, {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}
    )

    def with_claim(name, namespace, cards, **access):
        manifest = claim_for_card(name, "any")
        manifest["metadata"]["namespace"] = namespace
        claim = kube.create(manifest)
        results = [
            {"request": "card", "driver": DRIVER, "pool": "n", "device": card, **access} for card in cards
        ]
        kube.replace(
            claim | {"status": {"allocation": {"devices": {"results": results}}}}, subresource="status"
        )
        write_spec(tmp_path, claim["metadata"]["uid"])
        claims = [{"name": "card", "resourceClaimName": name}]
        return NodePod.model_validate(kube.create(pod(name, 0, namespace=namespace, resourceClaims=claims)))

    pods = with_claim("user", "default", ["gpu-1"]), with_claim("agent", NAMESPACE, CARDS, adminAccess=True)

    async def readings():
        async with Api.connect(plane.kubeconfig) as api:
            source = DraSource(api, "n", tmp_path, Settings())
            running, found = asyncio.create_task(source.run()), []
            while not (await source.pod_resources()).offered[names.GPU]:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            for each in pods:
                source.put(each)
                found.append(await source.pod_resources())
            running.cancel()
            return found

    without_own, whole = asyncio.run(readings())
    assert (without_own.dra.problem, whole.dra.problem) == (
        "the agent's pod has no claim with admin access",
        "",
    )
    assert [(each.pod, each.device_id) for each in whole.allocations] == [("user", "GPU-b")]
