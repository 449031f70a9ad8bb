"""Released names that have since moved or changed. `cluster/_renames.py` explains the tables."""

MODULES: dict[str, str] = {}

NAMES = {
    "cluster.request": {
        "Claim": "ResourceCount",
        "GpuRequest.claims": "resources",
    },
}
