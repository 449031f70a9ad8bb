"""Released names that have since moved or changed. `cluster/_renames.py` explains the tables."""

MODULES: dict[str, str] = {}

NAMES = {
    "gpupack.explain.figures": {
        "wanted(ask)": "request",
        "describe(ask)": "request",
        "needed(ask)": "request",
        "in_figures(ask)": "request",
        "replicas(ask)": "request",
    },
    "gpupack.survey.survey": {
        "Seat.use(tenant)": "pod",
        "Survey.nominees": "gpupack._retired:survey_nominees",
        "key_of(tenant)": "pod",
    },
}
