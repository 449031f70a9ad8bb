"""An agent whose container can't read NVML any more, under the real kubelet's probes."""

import json

from lab.wait import eventually
from tests.rigs.stack.stack import HARDWARE


def status(kube):
    return kube.get("GpuNode", HARDWARE.name)["status"]


def agent_container(stack):
    [agent] = stack.pods("agent")
    return agent["status"]["containerStatuses"][0]


def test_the_agent_gets_a_new_container_by_itself_and_doctor_tells_while_that_cannot_start(stack, kube):
    before = agent_container(stack)
    stack.break_nvml()
    eventually(lambda: status(kube).get("errorCode") == "NvmlFailed")

    # NVIDIA's runtime needs NVML to set a container up.
    eventually(lambda: "StartError" in str(agent_container(stack)), 180, "a restart that fails")
    findings = json.loads(stack.shell("gpupack doctor -o json || true"))["findings"]
    [down] = [each for each in findings if each["check"] == "agent-down"]
    assert "nvidia-smi" in down["remedy"]
    assert "NVML" in down["message"].upper()

    stack.repair_nvml()

    eventually(lambda: status(kube)["error"] == "" and agent_container(stack)["ready"], 180, "recovery")
    after = agent_container(stack)
    assert after["containerID"] != before["containerID"]
    assert 1 <= after["restartCount"] - before["restartCount"] <= 4
    stack.restart("plugin")  # it withdrew every card when NVML failed, and never offers one again
