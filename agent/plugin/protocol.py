"""The parts of the device plugin API, v1beta1, that the agent reads or writes."""

from agent.messages import declare

VERSION = "v1beta1"
SERVICE = f"{VERSION}.DevicePlugin"
REGISTER = f"/{VERSION}.Registration/Register"
KUBELET_SOCKET = "kubelet.sock"

# Protocol buffers keep the fields that aren't declared, so a reply's mounts and devices pass through.
MESSAGES = declare(
    VERSION,
    RegisterRequest={1: "string version", 2: "string endpoint", 3: "string resource_name"},
    ListAndWatchResponse={1: "repeated Device devices"},
    Device={1: "string ID", 2: "string health"},
    AllocateRequest={1: "repeated ContainerRequest container_requests"},
    ContainerRequest={1: "repeated string devices_ids"},
    AllocateResponse={1: "repeated ContainerResponse container_responses"},
    ContainerResponse={
        1: "repeated Variable envs",
        2: "repeated Mount mounts",
        5: "repeated CdiDevice cdi_devices",
    },
    CdiDevice={1: "string name"},
    Mount={1: "string container_path", 2: "string host_path", 3: "bool read_only"},
    Variable={1: "string key", 2: "string value"},  # a map is a list of pairs
)
