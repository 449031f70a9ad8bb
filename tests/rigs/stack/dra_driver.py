"""The objects that run NVIDIA's DRA driver with its default gates, as the GPU Operator does."""

from cluster.dra import API_VERSION, DRIVER
from lab.kube import Object
from tests.rigs.stack import nvidia
from tests.rigs.stack.images import CUDA
from tests.rigs.stack.plugin import NAMESPACE, daemon_set

NAME = "nvidia-dra-driver"


def objects(node: str) -> list[Object]:
    env = {
        "NODE_NAME": node,
        "NAMESPACE": NAMESPACE,
        "IMAGE_NAME": CUDA,
        "CDI_ROOT": "/var/run/cdi",
        "NVIDIA_CDI_HOOK_PATH": f"{nvidia.programs()}/nvidia-cdi-hook",
    }
    folders = {
        "plugins": ("/var/lib/kubelet/plugins",) * 2,
        "registry": ("/var/lib/kubelet/plugins_registry",) * 2,
    }
    daemons = daemon_set(NAME, nvidia.dra_driver() / "gpu-kubelet-plugin", env, folders)
    daemons["spec"]["template"]["spec"]["serviceAccountName"] = NAME
    is_a_card = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
    account = {"name": NAME, "namespace": NAMESPACE}
    return [
        {"kind": "ServiceAccount", "metadata": account},
        {
            "kind": "ClusterRoleBinding",
            "metadata": {"name": NAME},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", **account}],
        },
        {
            "apiVersion": API_VERSION,
            "kind": "DeviceClass",
            "metadata": {"name": DRIVER},
            "spec": {"selectors": [{"cel": {"expression": is_a_card}}]},
        },
        daemons,
    ]
