"""The alerts that the chart installs."""

from lab import helm
from tests.chart.rendered import named
from tests.monitoring.files import ALERTS


def test_a_webhook_that_is_switched_off_is_not_down():
    objects = helm.render({"webhook": {"enabled": False}, "monitoring": {"alerts": {"enabled": True}}})
    groups = named(objects, "PrometheusRule", "gpupack")["spec"]["groups"]
    installed = {rule["alert"] for group in groups for rule in group["rules"]}
    assert installed == ALERTS.keys() - {"GpupackWebhookDown"}
