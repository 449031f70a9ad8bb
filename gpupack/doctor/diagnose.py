"""Running every check, in the order in which they are shown. Pure."""

from collections.abc import Iterator

from gpupack.doctor import agents, neighbours, nodes, pods, services, sharing, sizes
from gpupack.doctor.evidence import Evidence
from gpupack.doctor.foreign_pods import check_foreign_pods
from gpupack.doctor.plugins import check_dra
from gpupack.doctor.result import Area, Diagnosis, Finding, warning
from gpupack.doctor.stranded import check_stranded_memory
from gpupack.doctor.versions import check_scheduler_version


def diagnose(evidence: Evidence, namespace: str | None, server: str, version: str) -> Diagnosis:
    """Return the findings of every check. `namespace` narrows the checks of pods."""
    survey = evidence.survey
    areas: dict[Area, list[Finding]] = {
        "install": [
            *services.check_services(evidence),
            *check_scheduler_version(evidence, version),
            *agents.check_agents(evidence),
        ],
        "nodes": list(_nodes(evidence)),
        "pods": [
            *pods.check_pods(evidence, namespace),
            *check_foreign_pods(evidence, namespace),
            *sizes.check_unpinned(survey, namespace),
        ],
        "cluster": [
            *sharing.check_allocation_policy(evidence),
            *check_dra(survey),
            *sharing.check_pinning(evidence),
            *check_stranded_memory(survey),
            *sizes.check_enforcement(survey),
            *sizes.check_quotas(survey),
            *neighbours.check_neighbours(evidence),
        ],
    }
    findings = [each.model_copy(update={"area": area}) for area, found in areas.items() for each in found]
    return Diagnosis(
        healthy=all(finding.level != "fault" for finding in findings),
        server=server,
        version=version,
        settings_from=survey.install.source,
        managed_resources=services.managed_resources(survey),
        nodes=[nodes.summarize(node, survey) for node in survey.gpu_nodes],
        findings=findings,
        unchecked=survey.gaps.all(),
    )


def _nodes(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.survey.gpu_nodes:
        remedy = "If one has them, install the GPU Operator, or the driver, toolkit and device plugin."
        yield warning(
            "no-gpu-nodes", "No node offers GPUs, or has a label or taint that suggests any.", remedy
        )
    for node in evidence.survey.gpu_nodes:
        for finding in nodes.check_node(node, evidence):
            yield finding.model_copy(update={"node": node.metadata.name})
