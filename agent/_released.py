"""Released names that have since changed. `cluster/_renames.py` explains the tables."""

MODULES: dict[str, str] = {}

NAMES = {
    "agent.changes": {"CHARGE_MIB": "BOOKED_MIB"},
    "agent.observer": {"Observer(tenants)": "pods"},
    "agent.pods": {"Tenant": "PodInfo", "Tenants": "PodCache"},
    "agent.report": {"PodReport.tenant": "info"},
    "agent.usage": {
        "Use.tenant": "info",
        "DeviceUse.blind": "processes_unknown",
        "DeviceUse.may_hide_a_pod": "may_have_unlisted_pod",
        "DeviceUse.of(tenant)": "info",
        "attribute(tenants)": "pods",
    },
}
