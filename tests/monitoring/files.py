import json
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
ALERTS_FILE = ROOT / "deploy/chart/files/alerts.yaml"
ALERTS = {
    rule["alert"]: rule
    for group in yaml.safe_load(ALERTS_FILE.read_text())["groups"]
    for rule in group["rules"]
}
DASHBOARD = json.loads((ROOT / "deploy/chart/files/dashboard.json").read_text())
MANUAL = (ROOT / "docs/monitoring.md").read_text()
