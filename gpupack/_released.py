"""Released names that have since moved or changed. `cluster/_renames.py` explains the tables."""

MODULES = {"gpupack.replay.floor": "gpupack.replay._cluster"}

NAMES = {
    "gpupack.explain.figures": {
        "wanted(ask)": "request",
        "describe(ask)": "request",
        "needed(ask)": "request",
        "in_figures(ask)": "request",
        "replicas(ask)": "request",
    },
    "gpupack.replay._cluster": {
        "Spot": "Placement",
        "Floor": "SimulatedCluster",
        "SimulatedCluster.cpu": "free_cpu",
        "SimulatedCluster.machines": "nodes",
        "SimulatedCluster.memory": "free_ram_mib",
        "SimulatedCluster.pods": "pod_counts",
        "SimulatedCluster.remove(spot)": "placement",
        "SimulatedCluster.total_memory": "total_ram_mib",
    },
    "gpupack.replay.baselines": {
        "Chooser": "PlacementPolicy",
        "PlacementPolicy(jobs)": "pods",
        "PlacementPolicy.floor": "cluster",
        "PlacementPolicy.left(spot)": "placement",
        "PlacementPolicy.placed(spot)": "placement",
        "Fgd(floor)": "cluster",
        "Fgd(jobs)": "pods",
    },
    "gpupack.replay.packer": {
        "Packer": "PackPolicy",
        "PackPolicy(floor)": "cluster",
        "PackPolicy(jobs)": "pods",
        "PackPolicy.left(spot)": "placement",
        "PackPolicy.placed(spot)": "placement",
        "Spreader": "SpreadPolicy",
    },
    "gpupack.replay.report": {
        "as_json(rules)": "options",
        "means(rules)": "options",
        "measures(rules)": "options",
        "plot(rules)": "options",
        "table(rules)": "options",
    },
    "gpupack.replay.run": {
        "Rules": "RunOptions",
        "Outcome.jobs": "pods",
        "Outcome.machines": "nodes",
        "Outcome.spots": "placements",
        "run(jobs)": "pods",
        "run(machines)": "nodes",
        "run(rules)": "options",
    },
    "gpupack.replay.trace": {
        "Machine": "TraceNode",
        "TraceNode.memory": "ram_mib",
        "Job": "TracePod",
        "Shape.memory": "ram_mib",
        "arrivals(jobs)": "pods",
        "read_jobs": "read_pods",
        "read_machines": "read_nodes",
    },
    "gpupack.survey.survey": {
        "Seat.use(tenant)": "pod",
        "Survey.nominees": "gpupack._retired:survey_nominees",
        "key_of(tenant)": "pod",
    },
}
