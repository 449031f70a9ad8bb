"""Whether a Job would replace a pod that is evicted, or fail for it."""

from pydantic import AliasPath, Field

from cluster.objects import Json, Object


class Job(Object):
    group = "/apis/batch/v1"
    plural = "jobs"

    retries: int = Field(default=6, validation_alias=AliasPath("spec", "backoffLimit"))
    per_index: int | None = Field(default=None, validation_alias=AliasPath("spec", "backoffLimitPerIndex"))
    rules: list[Json] = Field(
        default_factory=list, validation_alias=AliasPath("spec", "podFailurePolicy", "rules")
    )
    active: int = Field(default=0, validation_alias=AliasPath("status", "active"))
    failed: int = Field(default=0, validation_alias=AliasPath("status", "failed"))

    @property
    def outlasts_evictions(self) -> bool:
        """Return whether it would go on if all its running pods were evicted."""
        for rule in self.rules:  # the first that matches decides
            if any(each.get("type") == "DisruptionTarget" for each in rule.get("onPodConditions") or ()):
                if rule.get("action") != "Count":
                    return rule.get("action") == "Ignore"
                break
            if rule.get("action") in ("FailJob", "FailIndex"):  # an evicted pod's exit code may match
                return False
        retries = self.retries if self.per_index is None else min(self.retries, self.per_index)
        return self.failed + max(self.active, 1) <= retries
