import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.monitoring.files import ALERTS, MANUAL

CASES = Path(__file__).with_name("alert_cases.yaml")


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool: apt-get install prometheus")
def test_each_alert_fires_when_it_should_and_only_then():
    done = subprocess.run(["promtool", "test", "rules", CASES], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_a_case_and_a_remedy():
    checks = [
        check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]
    ]
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == set(ALERTS)
    assert set(re.findall(r"^\| `(Gpupack\w+)`", MANUAL, re.MULTILINE)) == set(ALERTS)
